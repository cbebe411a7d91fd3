"""The public Python API. Its names are exported by `stoker` itself."""
