"""Every picture, as a Matplotlib figure."""
