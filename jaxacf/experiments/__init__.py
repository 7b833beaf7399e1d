"""Configs, sweeps and plots."""
