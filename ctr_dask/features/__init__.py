"""From a log's cells to a model's matrix."""
