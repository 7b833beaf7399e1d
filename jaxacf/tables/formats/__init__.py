"""One module a file format, each with `write(path, parts, settings)` and `read(path)`."""
