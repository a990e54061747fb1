"""A folder for the front of `sys.path`, which child processes inherit, unlike an import hook.

Its metadata is in the egg form, since a wheel may hold only one .dist-info folder.
"""
