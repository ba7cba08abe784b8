"""Reads requirements files as pip does, and also `pip freeze` and lines of NAME=value.

The rows are first joined into *entries*, without comments and line continuations. Each entry is
parsed into lines, and `-r FILE` is replaced by the lines of that file. Several lines for one
package are then merged, so that `b>=1` and `b<3` become `b<3,>=1`.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from bisector import text
from bisector.catalogues.lists import pasted, variables
from bisector.catalogues.lists.lines import Line, ListContext, Listing, from_url, package, variable

# A bare word such as `dce`, or a flag such as `-finline`, which pip would read as `-f inline`.
# Such an entry counts as pip's only if the list has other entries that clearly are.
_AMBIGUOUS = re.compile(r"[\w.-]+|-[a-z]\S.*")
# A failed attempt at an option or a requirement, such as `--pree` or `a=>1`, and so not a header.
_MISTYPED = re.compile(r"--?[a-zA-Z]|[\w.,\[\]-]+\s*[=<>~!@]+\s*v?\d")
# A URL such as git+https://git.test/app, or an archive such as dist/app-1.0.tar.gz.
_URL_OR_ARCHIVE = re.compile(r"[\w+]+://|[\w./+-]+\.(whl|zip|tar\.gz)$")
# The package's name within a path or a URL: the `app` of #egg=app, or of app-1.0-py3-none-any.whl.
_NAME_IN_URL = re.compile(r"[#&]egg=([\w.-]+)|([\w.]+)-\d[^/]*\.whl\b")

# The options that pip accepts in a requirements file.
_SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
_OPTIONS_WITH_VALUE = {
    *_SHORT_OPTIONS.values(),
    "--extra-index-url",
    "--trusted-host",
    "--use-feature",
    "--only-binary",
    "--no-binary",
}
_SWITCHES = {"--pre", "--no-index", "--prefer-binary", "--require-hashes"}

_MAX_INCLUDE_DEPTH = 20  # files that are nested more deeply are taken to include each other


def read(rows: Sequence[str], reading: ListContext) -> Listing | None:
    """Reads a list of requirements and variables. A header above the list is ignored, with a note.

    Any other unknown entry is an error, unless the recipe's own steps install the list. The result
    is then None, so that the list is read as plain lines.
    """
    entries = [entry for entry in _join_rows(rows) if not pasted.is_frame(entry)]
    parsed = [_parse_entry(entry) for entry in entries]
    # `certain`, `unknown` and `header` hold indices of entries.
    certain = [
        n for n, entry in enumerate(entries) if parsed[n] and not _AMBIGUOUS.fullmatch(entry)
    ]
    is_for_pip = any(line.kind != "variable" for n in certain for line in parsed[n])
    if not is_for_pip:
        for n, entry in enumerate(entries):
            if _AMBIGUOUS.fullmatch(entry):
                parsed[n] = []
    unknown = [n for n, lines in enumerate(parsed) if not lines]
    first_certain = certain[0] if certain else 0
    header = [n for n in unknown if n < first_certain and not _MISTYPED.match(entries[n])]

    if reading.handed_over:
        names = [line.name for lines in parsed for line in lines if line.kind == "variable"]
        repeats_a_name = len(set(names)) < len(names)  # as in pass=dce, pass=licm
        if unknown or repeats_a_name:
            return None
    elif unknown != header:
        first = next(entries[n] for n in unknown if n not in header)
        raise ValueError(
            f"{first[:100]!r} is neither a requirement nor NAME=value, and this is not a lock file "
            "or any other list that bisector knows. For values of several lines, give the output "
            "of `env -0`. To mix the lines of any other list, install $BISECTOR_ENV_FILE in the "
            "recipe's driver.install."
        )

    if not header:
        return parse_entries(entries, reading)
    start = header[-1] + 1
    note = f"Ignored {text.count(start, 'line')} above the list, from {entries[0][:60]!r} on."
    return parse_entries(entries[start:], reading)._replace(notes=(note,))


def parse_entries(entries: Sequence[str], reading: ListContext) -> Listing:
    """Parses the entries of a requirements file into one line for each package or variable.

    Options such as --index-url hold for the whole file, so each package gets all of them. They
    stay lines of their own only if the recipe's steps install the list.
    """
    lines = list(_expand_entries(entries, reading))
    by_key: dict[str, Line] = {}
    for line in lines:
        if line.kind != "option" or reading.handed_over:
            earlier = by_key.get(line.key)
            by_key[line.key] = _merge_lines(earlier, line, reading) if earlier else line
    options = tuple(word for line in lines if line.kind == "option" for word in line.options)
    merged = []
    for line in by_key.values():
        takes_options = line.kind in ("package", "constraint") and not reading.handed_over
        merged.append(line._replace(options=options) if takes_options else line)
    return Listing(merged, is_partial=any(map(is_loose, merged)))


def is_loose(line: Line) -> bool:
    """Returns whether a line leaves the installer a choice, as a constraint or `b>=1` does."""
    is_pinned = line.value or "://" in line.text
    return line.kind == "constraint" or (line.kind == "package" and not is_pinned)


def _join_rows(rows: Sequence[str]) -> list[str]:
    """Turns rows into entries: drops comments, joins continued rows and resolves shell syntax."""
    content = "\n".join(row for row in rows if not row.lstrip().startswith("#"))
    joined = re.sub(r" +\\[ \t]*\n\s*", " ", variables.without_functions(content))
    return list(
        variables.resolve_assignments([row.strip() for row in joined.split("\n") if row.strip()])
    )


def _expand_entries(entries: Sequence[str], reading: ListContext, depth: int = 0) -> Iterator[Line]:
    """Yields the lines of the entries, and of the files that they include.

    Requirements for other platforms are dropped, unless the recipe's own steps install the list.
    """
    if depth > _MAX_INCLUDE_DEPTH:
        raise ValueError("its files include each other in a circle")
    for entry in entries:
        lines = _parse_entry(entry)
        if not lines:
            raise ValueError(f"{entry[:100]!r} is not a requirement")
        for line in lines:
            marker = line.text.partition(" ; ")[2]
            if line.kind == "option":
                yield from _expand_option(line, reading, depth)
            elif line.kind == "variable" or not marker or reading.handed_over:
                yield line
            elif reading.applies(Requirement(f"any;{marker}").marker):
                yield line._replace(text=line.text.removesuffix(f" ; {marker}"))


def _expand_option(option: Line, reading: ListContext, depth: int) -> Iterator[Line]:
    """Yields the lines of the file that -r or -c names, or else the option itself.

    A path in the option is made absolute, because the install runs in another folder.
    """
    name = option.name
    path = reading.folder / option.value
    if name == "--requirement" or (name == "--constraint" and not reading.handed_over):
        if "://" in option.value:
            raise ValueError(f"{option.value} is not a local file; download it, and name the copy")
        entries = _join_rows(pasted.rows(pasted.read(path)))
        for line in _expand_entries(entries, replace(reading, folder=path.parent), depth + 1):
            is_constraint = name == "--constraint" and line.kind == "package"
            yield line._replace(kind="constraint") if is_constraint else line
    elif name != "--require-hashes":  # it would fail, since we drop the hashes
        is_path = name in ("--find-links", "--constraint") and path.exists()
        words = (name, str(path.resolve())) if is_path else option.options
        yield Line("option", shlex.join(words), shlex.join(words), options=words)


def _parse_entry(entry: str) -> list[Line]:
    """Parses a variable, a requirement, or options of pip's. Returns nothing for anything else."""
    if assigned := variables.ASSIGNMENT.fullmatch(entry):
        return [variable(*assigned.groups())]
    entry = re.sub(r"\s+#.*", "", entry)
    if entry.startswith("-"):
        return _parse_options(entry)
    entry = re.sub(r"\s+--hash[= ]\S+", "", entry)
    if entry.startswith(("/", ".")) or _URL_OR_ARCHIVE.match(entry):
        return [_path_or_url_line(entry)]
    with suppress(InvalidRequirement):
        return [_requirement_line(Requirement(entry))]
    return []


def _parse_options(entry: str) -> list[Line]:
    """Returns a line for each option in the entry, or nothing if pip would not accept them all."""
    lines = []
    with suppress(ValueError, StopIteration):  # a quote is not closed, or a value is missing
        words = iter(shlex.split(entry))
        for word in words:
            name, _, value = word.partition("=")
            if word[:2] in _SHORT_OPTIONS:
                name, value = _SHORT_OPTIONS[word[:2]], word[2:]
            if name == "--editable":
                return [_path_or_url_line(entry)._replace(kind="local")]
            if name not in _OPTIONS_WITH_VALUE | _SWITCHES:
                return []
            if not value and name in _OPTIONS_WITH_VALUE:
                value = next(words)
            options = (name, value) if value else (name,)
            lines.append(Line("option", name, entry, value, options=options))
        return lines
    return []


def _path_or_url_line(entry: str) -> Line:
    """Returns the line for a bare path or URL. It is named after its package, if it shows one."""
    named = _NAME_IN_URL.search(entry)
    name = canonicalize_name(named[1] or named[2]) if named else entry
    is_remote = re.match(r"(?!file:)[\w+]+://", entry)
    return Line("package" if is_remote else "local", name, entry)


def _requirement_line(requirement: Requirement) -> Line:
    if requirement.url:
        line = from_url(requirement.name, requirement.url)
    else:
        line = _specifier_line(requirement.name, requirement.specifier)
    return line._replace(
        text=f"{line.text} ; {requirement.marker}" if requirement.marker else line.text,
        extras=_bracketed(requirement.extras),
    )


def _bracketed(extras: set[str]) -> str:
    return f"[{','.join(sorted(extras))}]" if extras else ""


def _specifier_line(name: str, specifier: SpecifierSet) -> Line:
    """Returns the line for a package with limits on its version. `>=1,==2` becomes `==2`."""
    name = canonicalize_name(name)
    pins = [
        clause.version
        for clause in specifier
        if clause.operator in ("==", "===") and "*" not in clause.version
    ]
    if not pins:
        return Line("package", name, f"{name}{specifier}")
    pin = max(pins, key=len)  # the most specific: 2.1.0+cu121 also satisfies ==2.1.0
    if not specifier.contains(pin, prereleases=True):
        raise ValueError(f"no version of {name} fits all of {specifier}")
    return package(name, pin)


def _merge_lines(first: Line, second: Line, reading: ListContext) -> Line:
    """Merges two lines with the same key. A package must meet both, and a later variable wins."""
    if first.kind == "variable" or first == second:
        return second
    if reading.handed_over:
        return first._replace(text=f"{first.text}\n{second.text_with_extras}", value="")
    # A path or a URL says exactly what to install, so it overrides any limits on the version.
    direct = [line for line in (first, second) if line.kind == "local" or "://" in line.text]
    if len({line.text for line in direct}) > 1:
        raise ValueError(f"it has {first.name} from two places")
    if direct:
        line = direct[0]
    else:
        specifier = Requirement(first.text).specifier & Requirement(second.text).specifier
        line = _specifier_line(first.name, specifier)
    if line.kind != "local":
        line = line._replace(kind=first.kind if first.kind == second.kind else "package")
    extras = set(re.findall(r"[\w.-]+", first.extras + second.extras))
    return line._replace(extras=_bracketed(extras))
