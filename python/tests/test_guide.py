"""The programs in docs/python.md print what it says."""

import re
from pathlib import Path

import pytest

GUIDE = (Path(__file__).resolve().parents[2] / "docs/python.md").read_text()
PROGRAMS = re.findall(r"(status 70:\n\n)?```python\n(.*?)```\n\n```text\n(.*?)```", GUIDE, re.S)


def test_every_program_has_its_output():
    assert len(PROGRAMS) == GUIDE.count("```python") > 0


@pytest.mark.parametrize(("fails", "program", "output"), PROGRAMS, ids=range(len(PROGRAMS)))
def test_program(launch, fails, program, output):
    assert launch(program, status=70 if fails else 0).stdout == output
