"""Which leaf IDs a file, a bare name or a pattern stands for."""

import re
from collections import defaultdict
from collections.abc import Sequence

from bisector.errors import UsageError
from bisector.runners.base import Runner

_PARAMETER_PATTERN = re.compile(r"""(.+?)\[r(["'])(.*)\2\]@regexp""")  # as pytest-skip spells it


def select(
    runner: Runner, selectors: Sequence[str], leaves: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """A selector that matches nothing maps to nothing."""
    by_full_name: dict[str, list[str]] = defaultdict(list)
    by_short_name: dict[str, dict[str, str]] = defaultdict(dict)
    for leaf in dict.fromkeys(leaves):
        for name in {leaf, *runner.groups(leaf)}:
            by_full_name[name].append(leaf)
        for name, function in runner.short_names(leaf).items():
            by_short_name[name][leaf] = function

    def matches(selector: str) -> Sequence[str]:
        if exact := by_full_name.get(selector) or by_full_name.get(selector.rstrip("/")):
            return exact
        if named := by_short_name.get(selector):
            if len(functions := sorted(set(named.values()))) > 1:
                raise UsageError(
                    f"{selector!r} is ambiguous; give one of: {', '.join(functions[:10])}"
                )
            return list(named)
        if regexp := _PARAMETER_PATTERN.fullmatch(selector):
            cases = by_full_name.get(regexp[1], [])
            try:
                return [leaf for leaf in cases if re.match(regexp[3], leaf.partition("[")[2][:-1])]
            except re.error as error:
                raise UsageError(f"{selector!r} holds a bad regular expression: {error}") from error
        if not is_pattern(selector):
            return []
        # Brackets are part of IDs, so only * and ? are special.
        glob = re.compile(re.escape(selector).replace(r"\*", ".*").replace(r"\?", "."))
        return [
            leaf
            for leaf in dict.fromkeys(leaves)
            if any(map(glob.fullmatch, (leaf, *runner.groups(leaf), *runner.short_names(leaf))))
        ]

    return {selector: tuple(matches(selector)) for selector in selectors}


def is_pattern(selector: str) -> bool:
    return "*" in selector or "?" in selector
