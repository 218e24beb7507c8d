"""Scripts that are copied to the nodes and run there by themselves, before mslaunch can be imported."""
