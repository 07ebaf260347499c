"""Trained models as plain arrays that score encoded rows, without Dask or scikit-learn."""
