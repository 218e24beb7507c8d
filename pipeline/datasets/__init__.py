"""`Dataset`, samplers and iterators: they check arguments and build the plan."""
