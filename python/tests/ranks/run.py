"""Runs check_NAME.py for each NAME on the command line, as one rank of a job. The fixture `rt` is its runtime."""

import sys
from pathlib import Path

import pytest

import sluice


class Fixtures:
    @pytest.fixture(scope="session")
    def rt(self):
        with sluice.init([]) as rt:
            yield rt

    @pytest.fixture
    def right(self, rt):
        """The next rank, in a ring."""
        return (rt.rank + 1) % rt.size

    @pytest.fixture
    def left(self, rt):
        return (rt.rank - 1) % rt.size


files = [str(Path(__file__).with_name(f"check_{name}.py")) for name in sys.argv[1:]]
# An exception in a finalizer is only a warning to pytest.
options = ["-x", "-q", "--disable-plugin-autoload", "--noconftest", "-p", "no:cacheprovider", "-W", "error"]
sys.exit(pytest.main([*options, *files], plugins=[Fixtures()]))
