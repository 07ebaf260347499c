import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of real logs, which is not part of the project."""
    folder = os.environ.get("CTR_DASK_DATA")
    if not folder:
        pytest.skip("set CTR_DASK_DATA to the folder of real logs")
    return Path(folder).resolve()
