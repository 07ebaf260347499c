"""Estimators that know nothing of partitions or clusters."""
