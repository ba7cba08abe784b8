"""Expands selectors, such as files, bare names and patterns, into test IDs."""

import re
from collections import defaultdict
from collections.abc import Sequence

from bisector.errors import UsageError
from bisector.runners.base import Runner


def select(
    runner: Runner, selectors: Sequence[str], tests: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """Maps each selector to those of `tests` that it stands for, which may be none.

    A selector is tried as the full name of a test or group, then as a short name, then in the
    runner's own syntax, and last as a pattern. An ambiguous short name raises UsageError.
    """
    by_full_name: dict[str, list[str]] = defaultdict(list)
    by_short_name: dict[str, dict[str, str]] = defaultdict(dict)
    for test in dict.fromkeys(tests):
        for name in {test, *runner.groups(test)}:
            by_full_name[name].append(test)
        for name, function in runner.short_names(test).items():
            by_short_name[name][test] = function

    def matches(selector: str) -> Sequence[str]:
        if exact := by_full_name.get(selector) or by_full_name.get(selector.rstrip("/")):
            return exact
        if named := by_short_name.get(selector):
            if len(functions := sorted(set(named.values()))) > 1:
                raise UsageError(
                    f"{selector!r} is ambiguous; give one of: {', '.join(functions[:10])}"
                )
            return list(named)
        if (expanded := runner.expand(selector, by_full_name)) is not None:
            return expanded
        if not is_pattern(selector):
            return []
        # Brackets are part of IDs, so only * and ? are special.
        glob = re.compile(re.escape(selector).replace(r"\*", ".*").replace(r"\?", "."))
        names = {test: (test, *runner.groups(test), *runner.short_names(test)) for test in tests}
        return [test for test, each in names.items() if any(map(glob.fullmatch, each))]

    return {selector: tuple(matches(selector)) for selector in selectors}


def is_pattern(selector: str) -> bool:
    return "*" in selector or "?" in selector
