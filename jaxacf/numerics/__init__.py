"""Solvers and small matrices, statuses and argument checks."""
