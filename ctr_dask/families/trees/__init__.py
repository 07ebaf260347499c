"""Trees, grown on a sample of the training rows."""
