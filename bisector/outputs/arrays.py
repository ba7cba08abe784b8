"""Compares NumPy's .npy and .npz files element by element. Nothing is ever unpickled."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedReader
from itertools import count
from math import prod
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipExtFile, ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from bisector.outputs.comparison import OutputComparison

_BLOCK_BYTES = 4 << 20

Block = NDArray[Any]


class _Array:
    """One array in an open file. The header has been read, and the data comes next."""

    def __init__(self, file: IO[bytes]) -> None:
        is_first_version = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, self.is_fortran, self.dtype = read(file)
        self.file = file

    @property
    def description(self) -> str:
        return f"{self.dtype.newbyteorder('=')} of shape {self.shape}"

    def blocks(self, *, fortran: bool) -> Iterator[Block]:
        """Yields the elements in flat blocks, in Fortran or C order.

        An array that is stored in the other order has to be read whole.
        """
        size = prod(self.shape)
        step = max(1, _BLOCK_BYTES // max(1, self.dtype.itemsize))
        if fortran == self.is_fortran:
            yield from (self._read(min(step, size - at)) for at in range(0, size, step))
        else:
            whole = self._read(size).reshape(self.shape[::-1] if self.is_fortran else self.shape).T
            yield from (whole.flat[at : at + step] for at in range(0, size, step))

    def _read(self, size: int) -> Block:
        return np.frombuffer(self.file.read(size * self.dtype.itemsize), self.dtype, size)


def compare(name: str, old: Path, new: Path, comparison: OutputComparison) -> None:
    """Records in `comparison` how two versions of the .npy or .npz output `name` differ."""
    try:
        with ExitStack() as stack:
            before, after = (_open_members(name, file, stack) for file in (old, new))
            for member in {**before, **after}:
                if member in before and member in after:
                    _compare_series(member, before[member], after[member], comparison)
                else:
                    comparison.mismatch(f"{member} is {'gone' if member in before else 'new'}")
    except (ValueError, EOFError, BadZipFile, zlib.error) as error:
        comparison.mismatch(f"{name} cannot be read as an array: {error}")


def _open_members(name: str, file: Path, stack: ExitStack) -> dict[str, IO[bytes]]:
    """Opens a .npy file, or each member of a .npz file, under the name that messages give it."""
    if name.endswith(".npy"):
        return {name: stack.enter_context(file.open("rb"))}
    archive = stack.enter_context(ZipFile(file))
    return {
        f"{name}: {member.removesuffix('.npy')}": stack.enter_context(archive.open(member))
        for member in archive.namelist()
    }


def _compare_series(
    name: str, old: IO[bytes], new: IO[bytes], comparison: OutputComparison
) -> None:
    """Compares every array in a file. Repeated calls of `numpy.save` may have written several."""
    for number in count(1):
        before, after = _Array(old), _Array(new)
        label = name if number == 1 else f"{name}, array {number}"
        _compare_arrays(label, before, after, comparison)
        if before.description != after.description or before.dtype.hasobject:
            return  # the data was not read as an array, so the next header cannot be found
        old_has_more, new_has_more = _has_more_data(old), _has_more_data(new)
        if old_has_more != new_has_more:
            comparison.mismatch(f"{name} has {'more' if new_has_more else 'fewer'} arrays")
        if not (old_has_more and new_has_more):
            return


def _has_more_data(file: IO[bytes]) -> bool:
    assert isinstance(file, BufferedReader | ZipExtFile)
    return bool(file.peek(1))


def _compare_arrays(name: str, old: _Array, new: _Array, comparison: OutputComparison) -> None:
    if old.description != new.description:
        comparison.mismatch(f"{name}: {old.description} became {new.description}")
    elif old.dtype.hasobject:
        while chunk := old.file.read(_BLOCK_BYTES):
            if chunk != new.file.read(_BLOCK_BYTES):
                comparison.mismatch(f"{name}: its pickled objects differ, and no tolerance applies")
                return
    elif old.dtype.itemsize:
        _compare_elements(name, old, new, comparison)


def _compare_elements(name: str, old: _Array, new: _Array, comparison: OutputComparison) -> None:
    """Compares two arrays of the same type and shape, and describes the first difference."""
    first = ""
    differing = 0
    start = 0  # the flat index of the current block
    blocks = old.blocks(fortran=old.is_fortran), new.blocks(fortran=old.is_fortran)
    for before, after in zip(*blocks, strict=True):
        places = np.flatnonzero(~_are_close(before, after, comparison))
        if places.size and not first:
            at = places[0]
            index = np.unravel_index(start + at, old.shape, order="F" if old.is_fortran else "C")
            place = f"[{', '.join(map(str, index))}]" if index else ""
            first = f"{name}{place}: {before[at]!s} became {after[at]!s}"
        if places.size:
            comparison.add_to_symptom(after[places].tobytes())
        differing += places.size
        start += before.size
    if differing:
        comparison.mismatch(f"{first} ({differing:,} of {start:,} differ)")


def _are_close(old: Block, new: Block, comparison: OutputComparison) -> NDArray[np.bool_]:
    """Returns which elements are within the tolerance, and records the largest errors."""
    if old.dtype.names:  # a structured array: every field of a record must be close
        fields = (_are_close(old[field], new[field], comparison) for field in old.dtype.names)
        by_record = [each.reshape(len(old), -1).all(axis=1) for each in fields]
        return np.asarray(np.all(by_record, axis=0))
    equal = _are_equal(old, new, with_signs=comparison.is_exact)
    is_numeric = old.dtype.kind in "fiuc"  # float, integer, unsigned or complex
    if not is_numeric or equal.all():
        return equal
    with np.errstate(all="ignore"):
        wide = np.promote_types(old.dtype, np.float64)
        size = np.abs(old.astype(wide))
        if old.dtype.kind in "iu":  # subtract first, since a float cannot hold every 64-bit integer
            larger, smaller = np.maximum(old, new), np.minimum(old, new)
            error = (larger.astype(np.uint64) - smaller.astype(np.uint64)).astype(wide)
        else:
            error = np.abs(new.astype(wide) - old.astype(wide))
        comparison.add_error(_largest_finite(error), _largest_finite(error / size))
        is_near = np.isfinite(error) & (error <= comparison.atol + comparison.rtol * size)
    return equal if comparison.is_exact else equal | is_near


def _are_equal(old: Block, new: Block, *, with_signs: bool) -> NDArray[np.bool_]:
    """Returns which elements are equal. NaN equals NaN; `with_signs` tells 0.0 from -0.0."""
    if old.dtype.kind == "c":
        real = _are_equal(old.real, new.real, with_signs=with_signs)
        return real & _are_equal(old.imag, new.imag, with_signs=with_signs)
    equal: NDArray[np.bool_] = (old == new) | ((old != old) & (new != new))  # or both NaN
    if old.dtype.kind == "f" and with_signs:
        equal &= (old != 0) | (np.signbit(old) == np.signbit(new))
    return equal


def _largest_finite(values: Block) -> float:
    values = values.astype(np.float64)
    return float(values.max(initial=0, where=np.isfinite(values)))
