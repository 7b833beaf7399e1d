"""Configs, sweeps and studies."""
