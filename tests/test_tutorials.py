import runpy
import sys

import pytest
from conftest import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("tutorials/[01]*.py")), ids=lambda p: p.stem)
def test_a_tutorial_runs_from_any_directory(path, tmp_path, monkeypatch):
    monkeypatch.setenv("QUICK", "1")
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.delitem(sys.modules, "common", raising=False)
    runpy.run_path(str(path), run_name="__main__")
    assert (tmp_path / "results/tutorials" / path.name).with_suffix(".png").exists()
