"""`bisector check`: finds what would stop a search, before an hour goes into a build."""

import shutil
import subprocess
from collections.abc import Iterator
from functools import partial

from bisector import redaction, text
from bisector.commands.check import steps
from bisector.commands.check.result import Diagnosis, attempt
from bisector.config.config import Config
from bisector.config.loading import load_config
from bisector.config.options import Options
from bisector.errors import Untestable, UsageError
from bisector.progress import Progress


def check(options: Options, progress: Progress) -> Iterator[Diagnosis]:
    """Yields the result of each check, and leaves out those that need one that has failed."""
    try:
        config = load_config(options, (), progress)
        recipe = config.setup.recipe
    except UsageError as error:
        yield Diagnosis("recipe", "error", str(error))
        return
    yield Diagnosis("recipe", "ok", f"valid; runner {recipe.test.runner}")
    repository = attempt("repository", partial(_check_repository, config))
    yield repository
    drivers = attempt("drivers", partial(_check_drivers, config))
    yield drivers
    if repository.status in ("ok", "warning"):
        yield from steps.check_files(config)
    if recipe.container:
        from bisector.commands.check.containers import check_containers  # the SDK is slow to import

        yield from check_containers(config, has_drivers=drivers.status == "ok")
    else:
        yield attempt(
            "programs", partial(steps.find_programs, config, _is_installed, "this machine")
        )
        yield Diagnosis("engine", "ok", "not needed: steps run on the host")


def _is_installed(program: str) -> bool:
    """Says whether the host has a program. This asks the shell, since it may be a built-in."""
    lookup = subprocess.run(["sh", "-c", 'command -v "$0"', program], capture_output=True)
    return lookup.returncode == 0


def _check_repository(config: Config) -> str:
    repository = config.sources.repository
    if repository is None:
        return f"the plain folder {config.sources.worktree}"
    head = repository.resolve("HEAD")
    config.sources.check_inputs([head])
    uses_lfs = b"filter=lfs" in (repository.read(head, ".gitattributes") or b"")
    if uses_lfs and not shutil.which("git-lfs"):
        raise UsageError("this repository uses Git LFS; install git-lfs")
    if repository.shallow_commits:
        raise Untestable(
            "this clone is shallow, and its history cannot be fetched; run `git fetch --unshallow`"
        )
    return f"{redaction.redact(repository.url)} at {head[:12]}"


def _check_drivers(config: Config) -> str:
    default = config.driver(None)
    versions = config.versions
    if config.sources.has_driver_history and default:
        try:
            config.sources.driver_commit(default)
        except UsageError as error:
            raise Untestable(f"driver.source: {error}") from error
    if not versions:
        return "none listed"
    number = text.count(len(versions), "version")
    return f"{number}, {versions[0]} to {versions[-1]}; the default is {default}"
