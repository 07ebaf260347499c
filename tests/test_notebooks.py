import os
import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
COURSE = FOLDER / "1_course.ipynb"


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Run a notebook, and give its outputs and the HTML page that it exports to."""
    if folder := os.environ.get("CTR_DASK_DATA"):  # The notebook runs in another folder.
        monkeypatch.setenv("CTR_DASK_DATA", str(Path(folder).resolve()))
    monkeypatch.delenv("CTR_DASK_LOG", raising=False)
    monkeypatch.delenv("MPLBACKEND", raising=False)  # Plots should land in the notebook.
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # So that a leaked path can be recognised.

    def call(path):
        notebook = nbformat.read(path, as_version=4)
        NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return outputs, HTMLExporter().from_notebook_node(notebook)[0]

    return call


def text_of(output):
    return output.get("text") or output.get("data", {}).get("text/plain", "")


def check_fit_to_hand_in(outputs, page, *folders):
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert not any("Dashboard" in text_of(output) for output in outputs)
    assert "data:image/png" in page
    assert "<strong>0." in page.partition('id="Conclusion"')[2]
    for folder in (FOLDER.parent, *folders):
        assert f"{folder}{os.sep}" not in page


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_is_stored_without_outputs(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_exports(path, execute, tmp_path):
    outputs, page = execute(path)
    assert any("image/png" in output.get("data", {}) for output in outputs)
    if "CTR_DASK_LOG" in page:
        assert "The rows are generated, not real.\n" in map(text_of, outputs)
    if path == COURSE:
        check_fit_to_hand_in(outputs, page, tmp_path)
        assert not any("published log_loss" in text_of(output) for output in outputs)


def test_the_course_notebook_reproduces_the_published_table(data, execute, tmp_path, monkeypatch):
    monkeypatch.setenv("CTR_DASK_LOG", str(data / "criteo" / "head_10k.tsv"))
    outputs, page = execute(COURSE)
    check_fit_to_hand_in(outputs, page, tmp_path, data)
    assert "The rows come from head_10k.tsv.\n" in map(text_of, outputs)

    (table,) = [output for output in outputs if "published log_loss" in text_of(output)]
    figures = [float(cell) for cell in re.findall(r"<td>(.*?)</td>", table.data["text/html"])]
    ours, published = np.hsplit(np.reshape(figures, (5, 4)), 2)
    np.testing.assert_allclose(ours, published, rtol=0, atol=0.002)
