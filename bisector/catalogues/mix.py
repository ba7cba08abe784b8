"""Two environments, and the mixes of them that the points of `env` stand for."""

import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from bisector import redaction
from bisector.catalogues import flags
from bisector.catalogues.lists import conda, saved
from bisector.catalogues.lists.lines import Line, package, variable
from bisector.model import Point

MIX_FAILS = "this mix does not install"
REST_OF_IMAGE = "the rest of the image"  # the last change between two images: take BAD itself
ORDER = "the order of the lines"
# A dump of `env` has these, and they would be wrong in any other shell.
_OF_THE_SHELL = re.compile(r"\$(_|(OLD)?PWD|SHLVL|HOME|USER|HOSTNAME|TMPDIR|BISECTOR_\w+)")
_INSTALLED = ("package", "constraint", "conda")


@dataclass(frozen=True)
class Mix:
    """A point's `changes` are the keys of the lines that it takes from `bad`.

    A change may also be one flag of a variable. Its key is like `$CFLAGS -O`.
    """

    good: dict[str, Line]
    bad: dict[str, Line]
    layered: bool = False  # what is not changed is there already, as in an image
    handed_over: bool = False  # the recipe's own steps install it
    bad_image: str | None = None
    form: str = "lines"  # this and the next: as in Listing
    is_partial: bool = False

    @staticmethod
    def table(lines: Iterable[Line]) -> dict[str, Line]:
        return {line.key: line for line in lines if not _OF_THE_SHELL.fullmatch(line.key)}

    @cached_property
    def differences(self) -> list[str]:
        """Those that can be swapped."""
        lines = [key for key in self._differing if key not in self.unswappable]
        return [*lines, ORDER] if self._is_reordered else lines

    @cached_property
    def differing_packages(self) -> list[str]:
        return [key for key in self.differences if self._is_one_of(key, ("package", "conda"))]

    @cached_property
    def unswappable(self) -> list[str]:
        kinds = ("fact",) if self.handed_over else ("fact", "local")
        return [key for key in self._differing if self._is_one_of(key, kinds)]

    @cached_property
    def has_packages(self) -> bool:
        """That we install ourselves."""
        return not self.handed_over and any(self._is_one_of(key, _INSTALLED) for key in self._keys)

    @cached_property
    def has_conda(self) -> bool:
        return self.has_packages and any(self._is_one_of(key, ("conda",)) for key in self._keys)

    def describe(self, key: str) -> str:
        """The line with the new behaviour."""
        if key in (REST_OF_IMAGE, ORDER):
            return key
        if not self._both(key):
            return self._describe_flag(*key.split(" ", 1))
        line = self._both(key)[-1]
        shown = " ".join(line.text.split())
        if line.kind == "variable" and redaction.is_secret(line.name, line.value):
            shown = f"{line.name}=***"
        elif line.kind == "table":
            shown = f"{line.name}=={line.value}" if line.value else line.name
        elif key in self.good and key in self.bad and not self.has_two_versions(key):
            words = shlex.join(line.options) or "default source"
            shown = line.spelled if line.extras != self.good[key].extras else f"{shown} ({words})"
        return redaction.redact(shown if key in self.bad else f"without {shown}")

    def has_two_versions(self, key: str) -> bool:
        """Or else only its source or its extras differ."""
        return (
            key not in self.good or key not in self.bad or self.good[key][:3] != self.bad[key][:3]
        )

    def flags_in(self, key: str) -> list[str]:
        """The changes that make up that of a variable, if it holds several flags."""
        if not (inner := self._flags.get(key)):
            return []
        return [f"{key} {flag}" for flag in inner[0].differences]

    def lines(self, point: Point) -> dict[str, Line]:
        if REST_OF_IMAGE in point.changes:
            return {}
        changed = set(point.changes)
        lines = self._mixed(changed)
        if point.without == "packages":
            lines = {key: each for key, each in lines.items() if key not in self.differing_packages}
        if point.release:
            release = package(*point.release.split("=="))
            lines[release.key] = self.bad[release.key]._replace(
                text=release.text, value=release.value
            )
        own = changed | {key.partition(" ")[0] for key in changed}
        return {key: each for key, each in lines.items() if key in own or not self.layered}

    def text(self, point: Point) -> str:
        """For the recipe's steps."""
        lines = [line for line in self.lines(point).values() if line.kind != "fact"]
        if self.form == "conda":
            return conda.as_export(lines)
        return "".join(f"{line.spelled}\n" for line in lines)

    def saved(self, point: Point) -> str:
        """For `run --env`: a plain list, unless that would lose something."""
        lines = [line for line in self.lines(point).values() if line.kind != "fact"]
        absent = [line for line in self.removed(point) if line.kind != "fact"]
        if self.is_partial:
            absent = [line for line in absent if line.kind == "variable"]
        if self.handed_over and not (absent and all(e.kind == "variable" for e in lines)):
            return self.text(point)
        if absent or self.form != "lines" or not all(map(_is_plain, lines)):
            return saved.write(lines, absent)
        return self.text(point)

    def removed(self, point: Point) -> list[Line]:
        """The lines that only the other side has."""
        if REST_OF_IMAGE in point.changes:
            return []
        present = self._mixed(set(point.changes))
        return [self._both(k)[0] for k in self.differences if k != ORDER and k not in present]

    def unquoted(self, symptom: str) -> str:
        """A failure whose message quotes the flags is the same failure with other flags."""
        words = [word for word in symptom.split(" ") if word not in self._words_of_flags]
        return " ".join(words) or (symptom and "the flags")

    @cached_property
    def _words_of_flags(self) -> set[str]:
        values = (line.value for key in self._flags for line in self._both(key))
        return set(re.findall(r"\w+", " ".join(values)))

    def _mixed(self, changed: Collection[str]) -> dict[str, Line]:
        lines = {}
        for key in _merged(self.bad, self.good) if ORDER in changed else self._keys:
            line = (self.bad if key in changed else self.good).get(key)
            if key in self._flags and (chosen := set(self.flags_in(key)).intersection(changed)):
                line = self._with_flags(key, {each.split(" ", 1)[1] for each in chosen})
            if line:
                lines[key] = line
        return lines

    def _with_flags(self, key: str, chosen: set[str]) -> Line | None:
        inner, separator = self._flags[key]
        if chosen == set(inner.differences):
            return self.bad.get(key)
        value = separator.join(flag.text for flag in inner._mixed(chosen).values())
        return variable(self._both(key)[0].name, value)

    def _describe_flag(self, key: str, flag: str) -> str:
        name, (inner, _) = self._both(key)[0].name, self._flags[key]
        if flag == ORDER:
            return f"the order of the flags in {name}"
        shown = f"{name}={inner._both(flag)[-1].text}"
        return shown if flag in inner.bad else f"without {shown}"

    @cached_property
    def _flags(self) -> dict[str, tuple["Mix", str]]:
        """By each variable's key: its flags as a mix of their own, and what separates them."""
        found = {}
        for key in self._differing:
            both = self._both(key)
            if both[0].kind != "variable" or any(redaction.redact(e.text) != e.text for e in both):
                continue
            if separator := flags.separator([line.value for line in both if line.value.strip()]):
                values = (side[key].value if key in side else "" for side in (self.good, self.bad))
                old, new = ({e.key: e for e in flags.split(v, separator)} for v in values)
                if max(len(old), len(new)) > 1 and (inner := Mix(old, new)).differences:
                    found[key] = inner, separator
        return found

    def _both(self, key: str) -> list[Line]:
        return [side[key] for side in (self.good, self.bad) if key in side]

    def _is_one_of(self, key: str, kinds: Collection[str]) -> bool:
        return any(line.kind in kinds for line in self._both(key))

    @cached_property
    def _differing(self) -> list[str]:
        def meaning(line: Line | None) -> object:
            return line.text.split() if line and line.kind == "other" else line

        return [k for k in self._keys if meaning(self.good.get(k)) != meaning(self.bad.get(k))]

    @cached_property
    def _keys(self) -> list[str]:
        return _merged(self.good, self.bad)

    @property
    def _is_reordered(self) -> bool:
        """The order matters for flags and passes, and perhaps to the steps that read a list."""
        common = self.good.keys() & self.bad.keys()
        if not (self.handed_over and self.form == "lines"):
            common = {key for key in common if self.good[key].kind == "other"}
        old, new = ([key for key in side if key in common] for side in (self.good, self.bad))
        return old != new


def _is_plain(line: Line) -> bool:
    """Whether its text is read back as it is."""
    if line.kind == "variable":
        return not re.search(r"""^[\s=]|[\s\\]$|["'#$~\n]|^\d.*=|\s[A-Z_][A-Z\d_]*=""", line.value)
    return line.kind == "package" and bool(line.value) and not line.options


def _merged(leading: dict[str, Line], other: dict[str, Line]) -> list[str]:
    """In the order of one list. A line that only the other has follows the one before it."""
    following: dict[str | None, list[str]] = {}
    anchor = None
    for key in other:
        if key in leading:
            anchor = key
        else:
            following.setdefault(anchor, []).append(key)
    ordered = ([key, *following.get(key, [])] for key in leading)
    return [*following.get(None, []), *(key for each in ordered for key in each)]
