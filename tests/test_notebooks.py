"""Each notebook is stored without outputs, and runs from top to bottom in an empty folder."""

from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
FAILS_ON_PURPOSE = "fails-the-audit"


@pytest.fixture(params=sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def notebook(request):
    return nbformat.read(request.param, as_version=4)


def test_no_outputs_are_stored(notebook):
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.slow
def test_it_runs_and_warns_only_where_it_says_so(notebook, tmp_path, monkeypatch):
    from nbclient import NotebookClient

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    for cell in notebook.cells:
        printed = "".join(output.get("text", "") for output in cell.get("outputs", []))
        assert "ImputationWarning" not in printed
        assert ("ConvergenceWarning" in printed) == (FAILS_ON_PURPOSE in cell.metadata.get("tags", [])), cell.source
