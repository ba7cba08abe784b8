"""Requirements files as pip reads them, with `pip freeze` and lines of NAME=value."""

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
from bisector.catalogues.lists.lines import Line, Listing, Reading, from_url, package, variable

# A bare word, or what may be a compiler's flag, is pip's only in the company of other requirements.
_DOUBTFUL = re.compile(r"[\w.-]+|-[a-z]\S.*")
_MISTYPED = re.compile(r"--?[a-zA-Z]|[\w.,\[\]-]+\s*[=<>~!@]+\s*v?\d")
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable"}
_SHORT |= {"-i": "--index-url", "-f": "--find-links"}
_WITH_VALUE = {*_SHORT.values(), "--extra-index-url", "--trusted-host", "--use-feature"}
_WITH_VALUE |= {"--only-binary", "--no-binary"}
_SWITCHES = {"--pre", "--no-index", "--prefer-binary", "--require-hashes"}
_DEEPEST = 20


def read(rows: Sequence[str], reading: Reading) -> Listing | None:
    entries = [entry for entry in _entries(rows) if not pasted.is_frame(entry)]
    lines = [_lines_of(entry) for entry in entries]
    sure = [n for n, entry in enumerate(entries) if lines[n] and not _DOUBTFUL.fullmatch(entry)]
    if all(line.kind == "variable" for n in sure for line in lines[n]):
        lines = [[] if _DOUBTFUL.fullmatch(e) else ls for e, ls in zip(entries, lines, strict=True)]
    odd = [number for number, each in enumerate(lines) if not each]
    header = [n for n in odd if sure and n < sure[0] and not _MISTYPED.match(entries[n])]
    if reading.handed_over:
        names = [line.name for each in lines for line in each if line.kind == "variable"]
        if odd or len(set(names)) < len(names):
            return None
    elif odd != header:
        first = next(entries[number] for number in odd if number not in header)
        raise ValueError(
            f"{first[:100]!r} is neither a requirement nor NAME=value, and this is no lock file or "
            "other list that bisector knows. For values of several lines, give the output of "
            "`env -0`. To mix the lines of any other list, install $BISECTOR_ENV_FILE in the "
            "recipe's driver.install."
        )
    start = header[-1] + 1 if header else 0
    listing = of_entries(entries[start:], reading)
    if not start:
        return listing
    above = f"{text.count(start, 'line')} above the list, from {entries[0][:60]!r} on"
    return listing._replace(notes=(f"Ignored {above}.",))


def of_entries(entries: Sequence[str], reading: Reading) -> Listing:
    lines = list(_followed(entries, reading))
    options = [line for line in lines if line.kind == "option"]
    by_key: dict[str, Line] = {}
    for line in lines:
        if line.kind != "option" or reading.handed_over:
            known = by_key.get(line.key)
            by_key[line.key] = _joined(known, line, reading) if known else line
    words = tuple(word for line in options for word in line.options)
    result = [
        line._replace(options=words)
        if line.kind in ("package", "constraint") and not reading.handed_over
        else line
        for line in by_key.values()
    ]
    return Listing(result, is_partial=any(map(is_loose, result)))


def is_loose(line: Line) -> bool:
    """Whether it leaves a choice to the installer."""
    is_pinned = line.value or "://" in line.text
    return line.kind == "constraint" or (line.kind == "package" and not is_pinned)


def _entries(rows: Sequence[str]) -> list[str]:
    content = "\n".join(row for row in rows if not row.lstrip().startswith("#"))
    joined = re.sub(r" +\\[ \t]*\n\s*", " ", variables.without_functions(content))
    return list(variables.literally([row.strip() for row in joined.split("\n") if row.strip()]))


def _followed(entries: Sequence[str], reading: Reading, depth: int = 0) -> Iterator[Line]:
    """With the files that they name in their place, and without those for other platforms."""
    if depth > _DEEPEST:
        raise ValueError("its files include each other in a circle")
    for entry in entries:
        if not (lines := _lines_of(entry)):
            raise ValueError(f"{entry[:100]!r} is no requirement")
        for line in lines:
            if line.kind == "option":
                yield from _option(line, reading, depth)
            elif line.kind == "variable" or not (marker := _marker_of(line)) or reading.handed_over:
                yield line
            elif reading.applies(Requirement(f"any;{marker}").marker):
                yield line._replace(text=line.text.removesuffix(f" ; {marker}"))


def _marker_of(line: Line) -> str:
    return line.text.partition(" ; ")[2]


def _option(line: Line, reading: Reading, depth: int) -> Iterator[Line]:
    name, path = line.name, reading.folder / line.value
    if name == "--requirement" or (name == "--constraint" and not reading.handed_over):
        if "://" in line.value:
            raise ValueError(f"{line.value} is no file; save it, and name that")
        entries = _entries(pasted.rows(pasted.read(path)))
        for each in _followed(entries, replace(reading, folder=path.parent), depth + 1):
            is_constraint = name == "--constraint" and each.kind == "package"
            yield each._replace(kind="constraint") if is_constraint else each
    elif name != "--require-hashes":  # the hashes are not kept
        is_path = name in ("--find-links", "--constraint") and path.exists()
        words = (name, str(path.resolve())) if is_path else line.options
        yield Line("option", shlex.join(words), shlex.join(words), options=words)


def _lines_of(entry: str) -> list[Line]:
    """Empty if it is nothing that we know."""
    if assigned := variables.ASSIGNMENT.fullmatch(entry):
        return [variable(*assigned.groups())]
    entry = re.sub(r"\s+#.*", "", entry)
    if entry.startswith("-"):
        return _options(entry)
    entry = re.sub(r"\s+--hash[= ]\S+", "", entry)
    if entry.startswith(("/", ".")) or re.match(r"[\w+]+://|[\w./+-]+\.(whl|zip|tar\.gz)$", entry):
        return [_unnamed(entry)]
    with suppress(InvalidRequirement):
        return [_requirement(Requirement(entry))]
    return []


def _options(entry: str) -> list[Line]:
    lines = []
    with suppress(ValueError, StopIteration):
        words = iter(shlex.split(entry))
        for word in words:
            name, _, value = word.partition("=")
            if word[:2] in _SHORT:
                name, value = _SHORT[word[:2]], word[2:]
            if name == "--editable":
                return [_unnamed(entry)._replace(kind="local")]
            if name not in _WITH_VALUE | _SWITCHES:
                return []
            value = value or (next(words) if name in _WITH_VALUE else "")
            options = (name, value) if value else (name,)
            lines.append(Line("option", name, entry, value, options=options))
        return lines
    return []


def _unnamed(entry: str) -> Line:
    """A path or a URL, which may show whose it is."""
    named = re.search(r"[#&]egg=([\w.-]+)|([\w.]+)-\d[^/]*\.whl\b", entry)
    name = canonicalize_name(named[1] or named[2]) if named else entry
    return Line("package" if re.match(r"(?!file:)[\w+]+://", entry) else "local", name, entry)


def _requirement(wanted: Requirement) -> Line:
    line = (
        from_url(wanted.name, wanted.url) if wanted.url else _limited(wanted.name, wanted.specifier)
    )
    return line._replace(
        text=f"{line.text} ; {wanted.marker}" if wanted.marker else line.text,
        extras=f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else "",
    )


def _limited(name: str, specifier: SpecifierSet) -> Line:
    name = canonicalize_name(name)
    pins = [e.version for e in specifier if e.operator in ("==", "===") and "*" not in e.version]
    if not pins:
        return Line("package", name, f"{name}{specifier}")
    if not specifier.contains(pin := max(pins, key=len), prereleases=True):
        raise ValueError(f"no version of {name} fits all of {specifier}")
    return package(name, pin)


def _joined(first: Line, second: Line, reading: Reading) -> Line:
    """A package must meet all of its lines."""
    if first.kind == "variable" or first == second:
        return second
    if reading.handed_over:
        return first._replace(text=f"{first.text}\n{second.spelled}", value="")
    direct = [line for line in (first, second) if line.kind == "local" or "://" in line.text]
    if len({line.text for line in direct}) > 1:
        raise ValueError(f"it has {first.name} from two places")
    if direct:
        line = direct[0]
    else:
        specifier = Requirement(first.text).specifier & Requirement(second.text).specifier
        line = _limited(first.name, specifier)
    if line.kind != "local":
        line = line._replace(kind=first.kind if first.kind == second.kind else "package")
    extras = ",".join(sorted(set(re.findall(r"[\w.-]+", first.extras + second.extras))))
    return line._replace(extras=f"[{extras}]" if extras else "")
