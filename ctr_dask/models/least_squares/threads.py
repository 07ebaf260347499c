"""The regression family's name for the shared guard."""

from ctr_dask.common.threads import one_blas_thread as one_blas_thread
