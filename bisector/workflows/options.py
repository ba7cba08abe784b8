"""The options that the searching commands share."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_RECIPE = Path("bisector.yaml")


@dataclass(frozen=True)
class Options:
    recipe: Path | None = None
    run: str | None = None
    runner: str | None = None
    build: str | None = None
    image: str | None = None
    no_container: bool = False
    overlay: tuple[str, ...] = ()
    submodule: tuple[str, ...] = ()
    tests_from: tuple[str, ...] = ()
    timeout: str | None = None
    match: str | None = None
    any_failure: bool = False
    build_only: bool = False
    metric: str | None = None
    better: str | None = None
    confidence: float = 0.99
    min_rate: float | None = None
    max_time: float | None = None
    max_runs: int | None = None
    trust_ends: bool = False
    jobs: int | None = None
    cluster: str | None = None
    fresh: bool = False
    dry_run: bool = False
    json: bool = False

    def point_flags(self) -> list[str]:
        """What `bisector run` needs to prepare and test a point in the same way."""
        words = []
        for name in ("recipe", "run", "runner", "build", "image", "timeout", "metric", "better"):
            if value := getattr(self, name):
                words += [f"--{name}", str(value)]
        for spec in self.overlay:
            words += ["--overlay", spec]
        return words + ["--no-container"] * self.no_container + ["--build-only"] * self.build_only
