"""Runs the Python in the README and the manual, page by page."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def parameter(page):
    marks = [pytest.mark.mf6] if "<!-- needs: mf6 -->" in page.read_text() else []
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", [parameter(p) for p in PAGES if SNIPPET.search(p.read_text())])
def test_snippets_run(page, tmp_path, monkeypatch, request):
    text = page.read_text()
    for source, name in re.findall(r"<!-- needs: (\S+) as (\S+) -->", text):
        shutil.copytree(request.getfixturevalue("shared") / source, tmp_path / name)
    shutil.copytree(ROOT / "examples" / "data", tmp_path / "examples" / "data")
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(SNIPPET.findall(text)), page.name, "exec"), {"__name__": "snippets"})


def test_importing_loads_nothing_heavy_and_every_public_name_is_documented():
    script = (
        "import sys, pymc_gwsource as gw; gw.cases.three_zones(), gw.DCN, gw.ISIC, gw.run_design;"
        "assert not {'jax', 'flopy', 'matplotlib'} & set(sys.modules); print(*gw.__all__)"
    )
    names = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    )
    reference = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in names.stdout.split() if f"pymc_gwsource.{name}" not in reference] == []
