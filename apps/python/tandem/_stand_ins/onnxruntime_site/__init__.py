"""A folder for the front of `sys.path`, which child processes inherit, unlike an import hook."""
