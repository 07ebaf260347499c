"""Describing a log's columns in one pass."""
