"""The classifier and the multi-resolution HMM."""
