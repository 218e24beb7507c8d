"""The C extensions and their bindings."""
