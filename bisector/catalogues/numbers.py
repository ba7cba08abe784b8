"""Whole numbers as driver versions, for a recipe that lists no versions."""

import re
from collections.abc import Sequence
from typing import overload

_NUMBER = re.compile(r"0|[1-9][0-9]{0,14}")  # the search's floats hold 15 digits exactly


def is_number(name: object) -> bool:
    """Returns whether `name` is a whole number with no leading zeros and at most 15 digits."""
    return isinstance(name, str) and bool(_NUMBER.fullmatch(name))


class Numbers(Sequence[str]):
    """A range of whole numbers as strings. There may be billions, so they are never listed."""

    def __init__(self, values: range) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> "Numbers": ...

    def __getitem__(self, index: int | slice) -> "str | Numbers":
        if isinstance(index, slice):
            return Numbers(self.values[index])
        return str(self.values[index])

    def __contains__(self, name: object) -> bool:
        return is_number(name) and int(str(name)) in self.values
