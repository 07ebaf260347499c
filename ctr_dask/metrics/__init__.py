"""Summaries of predictions that merge across partitions."""
