"""Models as plain documents, for scoring in other languages."""
