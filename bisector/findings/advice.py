"""Commands and options that a finding suggests."""

import shlex
from pathlib import Path

from bisector import redaction, text
from bisector.config.config import Config
from bisector.findings import by_hand
from bisector.model import WHOLE_SUITE, Point, Reference
from bisector.storage import keys

_MOST_EARLIER_TESTS = 10
# The search's options that a suggested command must repeat, to build and test in the same way.
_PASSED_ON = (
    *("recipe", "run", "runner", "build", "image", "package", "source"),
    *("timeout", "metric", "better", "rtol", "atol", "no_container", "build_only"),
)


def reproduce(
    config: Config,
    point: Point,
    test: str,
    repeat: int = 1,
    mix: Path | None = None,
    reference: Reference | None = None,
) -> str:
    """Returns the `bisector run` that prepares and tests a point as the search did."""
    pairs: list[tuple[str, object]] = [*point_options(point), ("env", mix)]
    if config.options.ask and not config.recipe.test.run:  # there is only the build to look at
        pairs.append(("shell", True))
    if repeat > 1:
        pairs.append(("repeat", repeat))
    if reference:
        pairs.append(("reference", reference.search))
    return _command(config, ["run"], pairs, [*(point.after or ()), test])


def point_options(point: Point) -> list[tuple[str, str | None]]:
    """Returns the options of `bisector run` that choose a point's commit, driver and submodules."""
    driver = f"{point.driver}@{point.source}" if point.source else point.driver
    holds = (("submodule", f"{hold.path}={hold.commit}") for hold in point.holds)
    return [("commit", point.commit), ("driver", driver), *holds]


def build_command(config: Config, point: Point | None = None) -> str | None:
    """Returns the build command as a person would type it in the root of a checkout."""
    command = (config.recipe.build.run or "").strip()
    return by_hand.with_setup(config, point, command) if command else None


def test_command(config: Config, test: str, point: Point | None = None) -> str | None:
    """Returns the test command as a person would type it in the root of a checkout.

    It repeats the variables and overlays of the build command, so that it works by itself.
    """
    if config.options.build_only or not config.runner.script:
        return None
    workdir = config.recipe.test.workdir
    command = config.runner.manual_command(test, config.sources.worktree / workdir)
    earlier = (point and point.after) or ()
    together = None
    if 0 < len(earlier) <= _MOST_EARLIER_TESTS:
        together = config.runner.manual_command_in_order(list(dict.fromkeys([*earlier, test])))
    command = together or command
    if workdir != ".":
        command = f"cd {shlex.quote(workdir)} && {command}"
    if earlier and not together:
        names = text.one_line(", ".join(text.abridged(earlier, _MOST_EARLIER_TESTS)))
        command = f"# Run these first, in the same process: {names}\n{command}"
    return by_hand.with_setup(config, point, command)


def further_back(config: Config, good: str, driver: str | None) -> str:
    """Suggests the search that looks for a good commit before `good`, which fails too."""
    options = config.options
    pairs: list[tuple[str, object]] = [("driver", driver), ("match", options.match)]
    pairs += [("tests_from", name) for name in options.tests_from]
    tests = [] if options.tests_from else [t for t in config.selectors if t != WHOLE_SUITE]
    command = _command(config, ["commits", f"..{good[:12]}"], pairs, tests)
    return f"If it ever passed, look further back: {command}"


def mix_file(logs: Path, point: Point) -> Path:
    """Returns where `env` saves the packages and variables of a point."""
    return logs / f"env-{keys.digest(point.changes, point.release)[:8]}.txt"


def _command(
    config: Config, start: list[str], own: list[tuple[str, object]], tests: list[str]
) -> str:
    options = config.options
    pairs = [(name, getattr(options, name)) for name in _PASSED_ON]
    pairs += [("overlay", _pinned(config, spec)) for spec in options.overlay]
    pairs += [("compare", output) for output in options.compare]
    words = ["bisector", *start]
    for name, value in [*pairs, *own]:
        option = f"--{name.replace('_', '-')}"
        if value is True:
            words.append(option)
        elif value:
            words += [option, str(value)]
    if tests != [config.runner.unnamed_test] and not options.build_only:
        words += ["--", *tests] if any(test.startswith("-") for test in tests) else tests
    return redaction.redact(shlex.join(words))


def _pinned(config: Config, overlay: str) -> str:
    """Replaces HEAD in an overlay's REV:PATH with its commit, as the reader's HEAD will differ."""
    rev, colon, path = overlay.partition(":")
    repository = config.sources.repository
    commit = repository.find(rev) if repository and colon and rev.startswith("HEAD") else None
    return f"{commit[:12]}:{path}" if commit else overlay
