"""The declarations for ctypes agree with the C header, whose listing is api/c.txt."""

import ctypes
import re
from pathlib import Path

import sluice
from sluice import _dtypes, _header

REPOSITORY = Path(__file__).resolve().parents[2]
LISTING = (REPOSITORY / "api/c.txt").read_text()
HEADER = (REPOSITORY / "include/sluice.h").read_text()
WORDS = {"int64_t": "int64", "sluice_type": "int64", "uint64_t": "uint64", "size_t": "size", "sluice_operator": "int"}
WORDS |= dict.fromkeys(["sluice_runtime", "sluice_group", "sluice_plan", "sluice_future"], "handle")


def test_functions():
    for name, words in _header.FUNCTIONS.items():
        declared = re.search(rf"^sluice_code sluice_{name}\((.*)\)$", LISTING, re.M)[1].split(", ")
        expected = ["ptr" if "*" in each or "function" in each else WORDS.get(each, each) for each in declared]
        assert (words.replace("address", "ptr").split() or ["void"]) == expected, name


def test_structures():
    structures = {"config": _header.Config, "options": _header.Options, "region_info": _header.RegionInfo}
    for name, structure in (structures | {"task": _header.TaskNames, "value": _header.Value}).items():
        assert f"struct sluice_{name}: {ctypes.sizeof(structure)} bytes" in LISTING
        for field, _ in structure._fields_ if name != "task" else ():  # Its three fields share one line.
            offset = getattr(structure, field).offset
            line = rf"^struct sluice_{name}: .*\b{field}\b.* at byte {offset}$"
            assert field == "reserved" or re.search(line, LISTING, re.M), (name, field)


def test_constants():
    def values(pattern):
        return {name: int(number) for name, number in re.findall(pattern, HEADER)}

    constants = values(r"SLUICE_(\w+)(?: =)? (\d+)\b")
    assert all(constants[op.name] == op for op in sluice.Op)
    assert all(constants[name.upper()] == dtype.number for name, dtype in _dtypes.BY_NAME.items())
    errors = {
        kind.__name__.removesuffix("Error").removesuffix("Failure"): kind for kind in sluice.Error.__subclasses__()
    }
    codes = {name.replace("_", ""): code for name, code in values(r"SLUICE_ERR_(\w+) = (\d+)").items()}
    assert {name.upper(): kind.code for name, kind in errors.items()} == codes
