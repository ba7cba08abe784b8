"""Commands and options that a finding suggests."""

import shlex

from bisector import text
from bisector.config.config import Config
from bisector.model import Point

_PASSED_ON = ("recipe", "run", "runner", "build", "image", "timeout", "metric", "better")


def reproduce(config: Config, point: Point, test: str, repeat: int = 1) -> str:
    """The `bisector run` that prepares and tests a point as the search did."""
    options = config.options
    pairs = [(name, getattr(options, name)) for name in _PASSED_ON]
    pairs += [("overlay", spec) for spec in options.overlay]
    pairs += [("no-container", options.no_container), ("build-only", options.build_only)]
    pairs += [("commit", point.commit), ("driver", point.driver)]
    pairs += [("submodule", f"{hold.path}={hold.commit}") for hold in point.holds]
    words = ["bisector", "run"]
    for name, value in [*pairs, ("repeat", repeat > 1 and repeat)]:
        if value:
            words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    if test != config.runner.unnamed_test and not options.build_only:
        words += ["--", test] if test.startswith("-") else [test]
    return text.redact(shlex.join(words))
