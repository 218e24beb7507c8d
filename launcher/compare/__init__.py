"""`mslaunch check --compare`: what a script gets from our data engine, beside what it gets from MindSpore's."""
