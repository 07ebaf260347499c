"""Comparing summaries, to stop on leaks, copies and broken feeds."""
