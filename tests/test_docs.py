"""The Python examples of each page run in order, in an empty folder."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\b[^\n]*\n(.*?)^\1```", re.DOTALL | re.MULTILINE)


def script_of(markdown):
    """The page's Python blocks at their own line numbers, so that a traceback points into the page."""
    script = ""
    for block in BLOCK.finditer(markdown):
        script += "\n" * (markdown.count("\n", 0, block.start(2)) - script.count("\n")) + textwrap.dedent(block[2])
    return script


def run_page(page, folder):
    code = f"exec(compile({script_of(page.read_text('utf-8'))!r}, {str(page)!r}, 'exec'))"
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if script_of(page.read_text("utf-8"))]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("MPLBACKEND", "agg")
    finished = run_page(page, tmp_path)
    assert finished.returncode == 0, finished.stderr


def test_a_broken_example_fails_at_its_line_of_the_page(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 0\n```\n\n```sh\nnot python\n```\n\n- A list\n\n  ```python\n  1 / x\n  ```\n")
    finished = run_page(page, tmp_path)
    assert finished.returncode == 1
    assert 'page.md", line 12' in finished.stderr
    assert "ZeroDivisionError" in finished.stderr
