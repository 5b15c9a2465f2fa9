"""Each program in examples/ runs, and checks its own result against SciPy or NumPy."""

import re
import runpy
from pathlib import Path

import pytest

# The tests of the graph layers run that one.
EXAMPLES = sorted(p for p in (Path(__file__).parents[1] / "examples").glob("*.py") if p.stem != "train_gat")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_runs(path, capsys):
    for package in re.findall(r"^(?:import|from) (pyamg|skfem|torch)\b", path.read_text(), re.MULTILINE):
        pytest.importorskip(package)
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out
