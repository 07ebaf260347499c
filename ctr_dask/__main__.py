"""``python -m ctr_dask`` is the ``ctr-dask`` command."""

from ctr_dask.cli import main

if __name__ == "__main__":
    main()
