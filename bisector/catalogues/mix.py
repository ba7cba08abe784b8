"""The two environments that `env` compares, and the mixes of them that it tests.

Each environment is a list of lines, and each line has a key, such as a package's name. A key whose
line differs between GOOD and BAD is a *change*. A point of the search holds a set of changes, and
stands for a *mix*: GOOD, with those lines taken from BAD. For example:

    GOOD         BAD              the mix with the changes `jax` and `six`
    jax==0.4     jax==0.6         jax==0.6
    six==1.16
    CFLAGS=-O2   CFLAGS=-O3 -g    CFLAGS=-O2

The change `$CFLAGS` can be split further, into one change for each flag: `$CFLAGS -O` and
`$CFLAGS -g`. The flags of a variable are mixed just as lines are, by a `Mix` of their own.
"""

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

MIX_FAILS = "this mix does not install"  # how a probe reports that problem

# Two changes are not lines. The first comes last between two images, and means running BAD's image
# itself. The second puts the lines in BAD's order.
REST_OF_IMAGE = "the rest of the image"
ORDER = "the order of the lines"

# Keys such as $PWD. The output of the Unix `env` has them, but they are wrong in any other shell.
_SHELL_VARIABLE = re.compile(r"\$(_|(OLD)?PWD|SHLVL|HOME|USER|HOSTNAME|TMPDIR|BISECTOR_\w+)")
# What could make `NAME=value` read back differently: space at either end, a leading "=", a trailing
# backslash, a character that is special to a shell, or what looks like a second assignment, as in
# `1.3=h0` (a line of `conda list`) and `1 B=2`.
_AMBIGUOUS_VALUE = re.compile(r"""^[\s=]|[\s\\]$|["'#$~\n]|^\d.*=|\s[A-Z_][A-Z\d_]*=""")
_INSTALLABLE_KINDS = ("package", "constraint", "conda")


@dataclass(frozen=True)
class Mix:
    """Two environments, from which it works out the lines of any point between them.

    A point's `changes` are the keys of the lines that it takes from `bad`. A change may also be one
    flag of a variable, with a key like `$CFLAGS -O`.
    """

    good: dict[str, Line]  # each line by its key
    bad: dict[str, Line]
    layered: bool = False  # the unchanged lines are in effect already, as in an image
    handed_over: bool = False  # the recipe's own steps install the mix, from $BISECTOR_ENV_FILE
    bad_image: str | None = None  # BAD's name, if the two environments are images
    form: str = "lines"  # the format of $BISECTOR_ENV_FILE: "lines", "lock" or "conda"
    is_partial: bool = False  # a package that a list lacks may still have been installed

    @staticmethod
    def table(lines: Iterable[Line]) -> dict[str, Line]:
        """Returns the lines by their keys, without the variables that belong to the shell."""
        return {line.key: line for line in lines if not _SHELL_VARIABLE.fullmatch(line.key)}

    @cached_property
    def differences(self) -> list[str]:
        """The keys of all changes that a mix can apply."""
        keys = [key for key in self._differing_keys if key not in self.unswappable]
        return [*keys, ORDER] if self._is_reordered else keys

    @cached_property
    def differing_packages(self) -> list[str]:
        """The keys of the changes that are Python or conda packages."""
        return [key for key in self.differences if self._has_kind(key, ("package", "conda"))]

    @cached_property
    def unswappable(self) -> list[str]:
        """The keys that differ but that no mix can change, such as the GPU driver's version."""
        kinds = ("fact",) if self.handed_over else ("fact", "local")
        return [key for key in self._differing_keys if self._has_kind(key, kinds)]

    @cached_property
    def has_packages(self) -> bool:
        """Whether the lists name packages that bisector itself has to install."""
        if self.handed_over:
            return False
        return any(self._has_kind(key, _INSTALLABLE_KINDS) for key in self._keys)

    @cached_property
    def has_conda(self) -> bool:
        """Whether bisector has to create a conda environment for a mix."""
        return self.has_packages and any(self._has_kind(key, ("conda",)) for key in self._keys)

    def describe(self, key: str) -> str:
        """Returns a change as a report shows it, such as `jax==0.6` or `without six==1.16`."""
        if key in (REST_OF_IMAGE, ORDER):
            return key
        if not self._lines_for(key):
            return self._describe_flag(*key.split(" ", 1))
        line = self._lines_for(key)[-1]
        shown = " ".join(line.text.split())
        if line.kind == "variable" and redaction.is_secret(line.name, line.value):
            shown = f"{line.name}=***"
        elif line.kind == "table":
            shown = f"{line.name}=={line.value}" if line.value else line.name
        elif not self.differs_in_text(key):
            # The text is the same on both sides, so show what does differ.
            if line.extras != self.good[key].extras:
                shown = line.text_with_extras
            else:
                shown += f" ({shlex.join(line.options) or 'default source'})"
        return redaction.redact(shown if key in self.bad else f"without {shown}")

    def differs_in_text(self, key: str) -> bool:
        """Returns whether a line differs in more than its extras and installer options.

        A line that only one side has does.
        """
        if key not in self.good or key not in self.bad:
            return True
        old, new = self.good[key], self.bad[key]
        return (old.kind, old.name, old.text) != (new.kind, new.name, new.text)

    def flag_changes(self, key: str) -> list[str]:
        """Splits the change of a variable into one for each flag. Empty if it cannot be split."""
        if key not in self._flag_mixes:
            return []
        flag_mix, _ = self._flag_mixes[key]
        return [f"{key} {flag}" for flag in flag_mix.differences]

    def lines(self, point: Point) -> dict[str, Line]:
        """Returns the lines that must be put into effect at a point, by their keys."""
        if REST_OF_IMAGE in point.changes:
            return {}
        changes = set(point.changes)
        lines = self._apply(changes)
        if point.without == "packages":
            lines = {key: line for key, line in lines.items() if key not in self.differing_packages}
        if point.release:
            release = package(*point.release.split("=="))
            lines[release.key] = self.bad[release.key]._replace(
                text=release.text, value=release.value
            )
        if not self.layered:
            return lines
        # The change of a flag, such as `$CFLAGS -O`, changes the line `$CFLAGS`.
        changed_keys = changes | {key.partition(" ")[0] for key in changes}
        return {key: line for key, line in lines.items() if key in changed_keys}

    def text(self, point: Point) -> str:
        """Returns a point's mix as the contents of $BISECTOR_ENV_FILE, for the recipe's steps."""
        lines = [line for line in self.lines(point).values() if line.kind != "fact"]
        if self.form == "conda":
            return conda.as_export(lines)
        return "".join(f"{line.text_with_extras}\n" for line in lines)

    def saved(self, point: Point) -> str:
        """Returns a point's mix as a file for `bisector run --env`.

        The file is a plain list where that loses nothing, and otherwise has bisector's own format.
        """
        lines = [line for line in self.lines(point).values() if line.kind != "fact"]
        absent = [line for line in self.removed(point) if line.kind != "fact"]
        if self.is_partial:
            absent = [line for line in absent if line.kind == "variable"]
        # Even where the steps install the mix, a plain list cannot say that a variable is unset.
        unsets_variables = absent and all(line.kind == "variable" for line in lines)
        if self.handed_over and not unsets_variables:
            return self.text(point)
        if absent or self.form != "lines" or not all(map(_reads_back_unchanged, lines)):
            return saved.write(lines, absent)
        return self.text(point)

    def removed(self, point: Point) -> list[Line]:
        """Returns the lines that one of the two lists has, but that this point goes without."""
        if REST_OF_IMAGE in point.changes:
            return []
        present = self._apply(set(point.changes))
        missing = [key for key in self.differences if key != ORDER and key not in present]
        return [self._lines_for(key)[0] for key in missing]

    def without_flag_words(self, symptom: str) -> str:
        """Returns a failure's symptom without the words of the flags that are being mixed.

        If an error message quotes the flags, one failure would otherwise differ at every point.
        """
        if not symptom:
            return ""
        words = [word for word in symptom.split(" ") if word not in self._words_in_flags]
        return " ".join(words) or "the flags"

    @cached_property
    def _words_in_flags(self) -> set[str]:
        values = (line.value for key in self._flag_mixes for line in self._lines_for(key))
        return set(re.findall(r"\w+", " ".join(values)))

    def _apply(self, changes: Collection[str]) -> dict[str, Line]:
        """Returns all lines of GOOD with these changes applied."""
        keys = _merged_keys(self.bad, self.good) if ORDER in changes else self._keys
        lines = {}
        for key in keys:
            if flag_changes := set(self.flag_changes(key)).intersection(changes):
                line = self._apply_flags(key, {change.split(" ", 1)[1] for change in flag_changes})
            elif key in changes:
                line = self.bad.get(key)
            else:
                line = self.good.get(key)
            if line:
                lines[key] = line
        return lines

    def _apply_flags(self, key: str, chosen: set[str]) -> Line | None:
        """Returns a variable with the chosen flags taken from BAD, or None if it is then unset."""
        flag_mix, separator = self._flag_mixes[key]
        if chosen == set(flag_mix.differences):
            return self.bad.get(key)
        value = separator.join(flag.text for flag in flag_mix._apply(chosen).values())
        return variable(self._lines_for(key)[0].name, value)

    def _describe_flag(self, key: str, flag: str) -> str:
        name = self._lines_for(key)[0].name
        flag_mix, _ = self._flag_mixes[key]
        if flag == ORDER:
            return f"the order of the flags in {name}"
        shown = f"{name}={flag_mix._lines_for(flag)[-1].text}"
        return shown if flag in flag_mix.bad else f"without {shown}"

    @cached_property
    def _flag_mixes(self) -> dict[str, tuple["Mix", str]]:
        """For each variable that can be split, by key: a mix of its flags, and their separator."""
        mixes = {}
        for key in self._differing_keys:
            lines = self._lines_for(key)
            if lines[0].kind != "variable":
                continue
            if any(redaction.redact(line.text) != line.text for line in lines):
                continue  # it holds a secret, which the keys of its flags could give away
            separator = flags.separator([line.value for line in lines if line.value.strip()])
            if not separator:
                continue
            old = _flags_by_key(self.good.get(key), separator)
            new = _flags_by_key(self.bad.get(key), separator)
            flag_mix = Mix(old, new)
            if max(len(old), len(new)) > 1 and flag_mix.differences:
                mixes[key] = flag_mix, separator
        return mixes

    def _lines_for(self, key: str) -> list[Line]:
        """Returns GOOD's line for this key and then BAD's, as far as they have one."""
        return [side[key] for side in (self.good, self.bad) if key in side]

    def _has_kind(self, key: str, kinds: Collection[str]) -> bool:
        return any(line.kind in kinds for line in self._lines_for(key))

    @cached_property
    def _differing_keys(self) -> list[str]:
        def meaning(line: Line | None) -> object:
            # A table such as that of `dpkg -l` may pad the same line differently on each side.
            return line.text.split() if line and line.kind == "other" else line

        return [k for k in self._keys if meaning(self.good.get(k)) != meaning(self.bad.get(k))]

    @cached_property
    def _keys(self) -> list[str]:
        """The keys of both sides, in GOOD's order."""
        return _merged_keys(self.good, self.bad)

    @property
    def _is_reordered(self) -> bool:
        """Whether the lines whose order may matter come in another order in BAD.

        The order matters for flags and passes. It may matter for any line of a plain list that the
        recipe's own steps read.
        """
        common = self.good.keys() & self.bad.keys()
        if not (self.handed_over and self.form == "lines"):
            common = {key for key in common if self.good[key].kind == "other"}
        old_order = [key for key in self.good if key in common]
        new_order = [key for key in self.bad if key in common]
        return old_order != new_order


def _flags_by_key(line: Line | None, separator: str) -> dict[str, Line]:
    """Returns the flags in a variable's line. A variable that is unset has none."""
    return {flag.key: flag for flag in flags.split(line.value if line else "", separator)}


def _reads_back_unchanged(line: Line) -> bool:
    """Returns whether writing the line to a plain list and reading it gives the same line."""
    if line.kind == "variable":
        return not _AMBIGUOUS_VALUE.search(line.value)
    return line.kind == "package" and bool(line.value) and not line.options


def _merged_keys(leading: dict[str, Line], other: dict[str, Line]) -> list[str]:
    """Returns the keys of both lists, in the order of `leading`.

    A key that only `other` has stays behind the shared key that precedes it there. For example,
    merging `a b c` with `c x a` gives `a b c x`.
    """
    followers: dict[str | None, list[str]] = {}  # by the shared key before them; None: the start
    anchor = None
    for key in other:
        if key in leading:
            anchor = key
        else:
            followers.setdefault(anchor, []).append(key)
    merged = list(followers.get(None, []))
    for key in leading:
        merged += [key, *followers.get(key, [])]
    return merged
