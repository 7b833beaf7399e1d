"""Signals in tables, with one sample a row, whatever the tables are stored in."""
