"""Each kind of model, and the registry of their names."""
