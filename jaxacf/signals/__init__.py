"""Reading signals from files and arrays."""
