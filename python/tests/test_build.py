"""The hooks of the wheel's build. CI builds and installs the wheel itself."""

import runpy
from pathlib import Path

import pytest


@pytest.mark.parametrize("variable", ["PATH", "GIT_DIR"], ids=["no git", "git fails"])
def test_a_checkout_that_git_cannot_read_has_a_version(monkeypatch, tmp_path, variable):
    pytest.importorskip("hatchling")
    hooks = runpy.run_path(str(Path(__file__).resolve().parents[1] / "hatch_build.py"))
    monkeypatch.setenv(variable, str(tmp_path))
    assert hooks["version"]() == "0.0.0.dev0"
