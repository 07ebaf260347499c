"""Starting or joining a Dask cluster, and watching its work."""
