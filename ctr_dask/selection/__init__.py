"""Searching among models and their parameters."""
