"""One module a file format, each with `write`, `read` and `read_settings`."""
