"""Training on all workers at once."""
