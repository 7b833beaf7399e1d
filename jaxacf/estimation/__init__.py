"""Scores, information, bounds and fits."""
