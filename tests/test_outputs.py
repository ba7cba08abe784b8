"""How two outputs are compared."""

import json
import tracemalloc

import numpy as np
import pytest

from bisector import outputs
from bisector.outputs.comparison import OutputComparison
from bisector.outputs.lines import TextRules
from bisector.outputs.names import PointNames

pytestmark = pytest.mark.quick


@pytest.fixture
def compare(tmp_path):
    def run(old, new, name="out", rtol=0, atol=0, names=({}, {}), left_out=()):
        files = [tmp_path / f"{side}-{name}" for side in ("old", "new")]
        for file, content in zip(files, (old, new), strict=True):
            if isinstance(content, str):
                file.write_text(content)
            elif isinstance(content, dict):
                np.savez_compressed(file, **content)
            elif content is not None:
                np.save(file, content)
        found, rules = (
            OutputComparison(rtol, atol),
            TextRules({}, PointNames(*names), None, {name: left_out}),
        )
        outputs.compare({name: files[0]}, {name: files[1]}, rules, found)
        return found

    return run


@pytest.mark.parametrize(
    ("old", "new", "atol", "differs"),
    [
        ("loss 1.0", "loss 1.00", 0, False),
        ("loss 0.1", "loss 0.10000000000000000001", 0, True),
        ("9007199254740992", "9007199254740993", 0, True),
        ("0.0", "-0.0", 0, True),
        ("0.0", "-0.0", 1e-9, False),
        ("nan", "-nan", 0, False),
        ("x = nan", "x = 1", 1e9, True),
        ("inf", "-inf", 1e9, True),
        ("inf", "1e308", 1e9, True),
        ("[ 0.1  -0.2]", "[0.10001 -0.2   ]", 0.01, False),
        ("took 3.5ms, 1e-3.", "took 3.6ms, 2e-3.", 0.2, False),
        ("(1.5+2.5j)", "(1.5+2.6j)", 0.2, False),
        ("(1+2j) (1+0j)", "(1.01+2.01j) (1-1e-09j)", 0.2, False),
        ("(1+2j)", "(1-2j)", 0.2, True),
        ("\x1b[32m1\x1b[0m x1.0 3ms", "\x1b[32m1.01\x1b[0m x0.99 3.01ms", 0.2, False),
        ("1.00D+00", "9.99D-01", 0.2, False),
        ("1.00D+00", "1.00D+01", 0.2, True),
        ("bits 0010", "bits 010", 0, True),
        ("id 3fa2", "id 4fa2", 100, True),
        ("     a   bb\n0  1.0  3.0\n", "        a   bb\n0  1.001  3.0\n", 0.01, False),
        ("[1. 2. 3.]\nok\n", "[1.001 2.001\n 3.001]\nok\n", 0.01, False),
        ("[1. 2. 3.]\nok\n", "[1.001 2.001\n 3.1]\nok\n", 0.01, True),
        ("1 2\n3\n", "1\n2 3\n", 0.01, True),
        ("sm_80", "sm_90", 100, True),
        ("version 1.2.3", "version 1.2.4", 100, True),
        ("v1.10", "v1.1", 0, True),
        ("0x1f", "0x2f", 100, True),
        (f"{2**53}", f"{2**53 + 1}", 0.5, True),
        (f"{2**53}", f"{2**53 + 1}", 1, False),
        ("1e400", "2e400", 1, True),
        ("1e400", "inf", 1, True),
        ("1e400", "1.0E+400", 0, False),
        ("1e-400", "-7e-350", 1e-9, False),
        ("0x1.8p-100", "0x1.8p-101", 5, True),
        ("9" * 400, "8" * 400, 1, True),
        ("1 2", "1 2 3", 100, True),
        ("a\n", "a\nb\n", 0, True),
        ("a\n", "a", 0, True),
        ("\0 1.0", "\0 1.00", 1, True),
    ],
)
def test_text(compare, old, new, atol, differs):
    assert bool(compare(old, new, atol=atol).first) == differs


def test_the_first_difference_and_the_largest_error(compare):
    found = compare("a 1\nb 2\nc 4\n", "a 1\nb 2.5\nc 8\n")
    assert found.first == "out, line 2: 'b 2' became 'b 2.5'"
    assert (found.absolute, found.relative) == (4, 1)


def test_a_long_line_stays_in_step_where_its_numbers_grow_longer(compare):
    values = list(range(1, 300_000))
    old, new = json.dumps(values), json.dumps([value + 1e-7 for value in values])
    assert not compare(old, new, atol=1e-6).first
    assert "299999.5]" in compare(old, json.dumps([*values[:-1], 299999.5])).first
    assert compare(f"{old}\na\n", "[]\nb\n", left_out=[1]).first.startswith("out, line 2")


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ("ptxas V12.4.131, ok", "ptxas V12.6.20, ok", False),
        ("lib-12.4.131.so", "lib-12.6.20.so", False),
        ("12.4.131 ok", "12.6.20 bad", True),
        ("lib 12.04.131", "lib 12.06.20.0+cu121", False),
        ("112.4.131", "112.6.20", True),
        ("built v1.0", "built v1.0-3-gbbbbbbb", False),
        ("built aaaaaaaa ok", "built bbbbbbbb bad", True),
    ],
)
def test_names(compare, old, new, differs):
    names = [{"driver": v, "commit": c * 40} for v, c in (("12.4.131", "a"), ("12.6.20", "b"))]
    assert bool(compare(old, new, names=names).first) == differs


GRID = np.arange(6.0).reshape(2, 3)
RECORDS = np.array([(1, [2.0, 3.0])], dtype=[("id", "i4"), ("xy", "f4", 2)])


@pytest.mark.parametrize(
    ("old", "new", "first"),
    [
        (GRID, np.asfortranarray(GRID), ""),
        (np.asfortranarray(GRID), GRID.astype(">f8"), ""),
        (np.asfortranarray(GRID), np.where(GRID == 2, 9, GRID), "[0, 2]: 2.0 became 9.0 (1 of 6"),
        (GRID, GRID.astype("f4"), "float64 of shape (2, 3) became float32"),
        (GRID, GRID.T, "became float64 of shape (3, 2)"),
        (np.array([np.nan, 1]), np.array([-np.nan, 1]), ""),
        (np.array([np.nan]), np.array([1.0]), "nan became 1.0"),
        (np.float32(0.0), np.float32(-0.0), "x.npy: 0.0 became -0.0"),
        (np.array([2**62]), np.array([2**62 + 1]), "became 4611686018427387905"),
        (np.array([1 + 2j]), np.array([1 + 3j]), "(1+2j) became (1+3j)"),
        (np.array(["a"]), np.array(["b"]), "a became b"),
        (RECORDS, np.array([(1, [2.0, 4.0])], RECORDS.dtype), "x.npy[0]"),
        (np.array([{1: 2}]), np.array([{1: 3}]), "pickled"),
        (GRID, "cut off", "cannot be read as an array"),
    ],
)
def test_arrays(compare, old, new, first):
    found = compare(old, new, "x.npy")
    assert first in found.first
    assert bool(found.first) == bool(first)


@pytest.mark.parametrize(
    ("old", "new", "error"), [(2**62 + 1, 2**62 + 2, 1), (2**63 - 1, -(2**63), 2.0**64), (-3, 4, 7)]
)
def test_a_tolerance_sees_every_bit_of_an_integer(compare, old, new, error):
    found = compare(np.array([old]), np.array([new]), "x.npy", atol=0.5)
    assert (bool(found.first), found.absolute) == (True, error)


def test_archives_with_a_tolerance(compare):
    old = {"a": np.array([100.0, 0, np.inf]), "b": np.array([3], "u1")}
    near = {"b": np.array([2], "u1"), "a": np.array([102, 1, np.inf])}
    found = compare(old, near, "x.npz", rtol=0.01, atol=1)
    assert (found.first, found.absolute) == ("", 2)
    assert not compare(np.array([1 + 1e-9j]), np.array([1 - 1e-9j]), "z.npy", rtol=1e-6).first
    far = old | {"a": np.array([100.0, 0, 1])}
    assert compare(old, far, "x.npz", rtol=1).first.startswith("x.npz: a[2]: inf became 1.0")
    assert compare(old, {"a": old["a"]}, "x.npz").first == "x.npz: b is gone"


def test_a_large_array_is_not_read_whole(compare, tmp_path):
    for side, last in (("old", 0), ("new", 1)):
        np.lib.format.open_memmap(tmp_path / f"{side}-x.npy", "w+", "f8", (12_000_000,))[-1] = last
    tracemalloc.start()
    found = compare(None, None, "x.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.first.startswith("x.npy[11999999]")
    assert peak < 48_000_000


def test_several_arrays_in_one_file(compare, tmp_path):
    def saved(*sides):
        for side, values in zip(("old", "new"), sides, strict=True):
            with (tmp_path / f"{side}-x.npy").open("wb") as file:
                for value in values:
                    np.save(file, np.array([value]))
        return compare(None, None, "x.npy", atol=0.1).first

    assert saved([1.0, 2.0], [1.01, 2.01]) == ""
    assert saved([1.0, 2.0], [1.0, 3.0]).startswith("x.npy, array 2[0]: 2.0 became 3.0")
    assert saved([1.0], [1.0, 2.0]) == "x.npy has more arrays"


def test_a_new_line_above_one_that_is_left_out(compare):
    found = compare("a\n1.5\nok\n", "a\nnew\n1.7\nok\n", left_out=[2])
    assert found.first == "out has more lines, and is out of step by line 3: 'ok' became '1.7'"
