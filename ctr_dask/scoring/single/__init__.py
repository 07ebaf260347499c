"""Scoring one row at a time, as a service does."""
