"""The programs in docs/python.md and in the README print what those pages say."""

import re
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
GUIDE = (REPOSITORY / "docs/python.md").read_text()
PROGRAMS = re.findall(r"(status 70:\n\n)?```python\n(.*?)```\n\n```text\n(.*?)```", GUIDE, re.S)


def test_every_program_has_its_output():
    assert len(PROGRAMS) == GUIDE.count("```python") > 0


@pytest.mark.parametrize(("fails", "program", "output"), PROGRAMS, ids=range(len(PROGRAMS)))
def test_program(launch, fails, program, output):
    assert launch(program, status=70 if fails else 0).stdout == output


def test_the_readme(launch):
    readme = (REPOSITORY / "README.md").read_text()
    backend, watch, program = re.findall(r"```python\n(.*?)```", readme, re.S)
    assert f"It prints `{launch(program).stdout.strip()}`" in readme

    alone = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    torch_program = watch + backend + "print(dist.get_backend())"
    assert launch(torch_program, ranks=None, flags="-ll:interfaces lo", env=alone).stdout == "sluice\n"
