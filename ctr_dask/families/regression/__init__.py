"""Least squares and LASSO."""
