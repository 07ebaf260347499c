import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_is_stored_without_outputs(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)

    if folder := os.environ.get("CTR_DASK_DATA"):  # The notebook runs in another folder.
        monkeypatch.setenv("CTR_DASK_DATA", str(Path(folder).resolve()))
    monkeypatch.delenv("MPLBACKEND", raising=False)  # Plots should land in the notebook.
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert any(cell.outputs for cell in cells)
