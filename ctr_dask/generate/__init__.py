"""Generated logs, whose labels come from a planted model."""
