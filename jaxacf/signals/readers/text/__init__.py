"""Signals in CSV, TSV and one-number-a-line text."""
