"""Fitting ARMA models, and their information."""
