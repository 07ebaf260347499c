"""The pilot's first part: what each column is, by training rows from all over the log."""
