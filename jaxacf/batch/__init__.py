"""The extraction pipeline, locally and on a cluster."""
