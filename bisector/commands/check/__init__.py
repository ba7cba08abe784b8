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
    try:
        config = load_config(options, (), progress)
        recipe = config.setup.recipe
    except UsageError as error:
        yield Diagnosis("recipe", "error", str(error))
        return
    yield Diagnosis("recipe", "ok", f"valid; runner {recipe.test.runner}")
    yield (repository := attempt("repository", partial(_repository, config)))
    yield (drivers := attempt("drivers", partial(_drivers, config)))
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
    """It may be part of the shell."""
    lookup = subprocess.run(["sh", "-c", 'command -v "$0"', program], capture_output=True)
    return lookup.returncode == 0


def _repository(config: Config) -> str:
    repository = config.sources.repository
    if repository is None:
        return f"the plain folder {config.sources.worktree}"
    head = repository.resolve("HEAD")
    config.sources.check_inputs([head])
    uses_lfs = b"filter=lfs" in (repository.read(head, ".gitattributes") or b"")
    if uses_lfs and not shutil.which("git-lfs"):
        raise UsageError("this repository uses Git LFS; install git-lfs")
    if repository.cut_off:
        raise Untestable(
            "a shallow clone whose history cannot be fetched; run `git fetch --unshallow`"
        )
    return f"{redaction.redact(repository.url)} at {head[:12]}"


def _drivers(config: Config) -> str:
    default, versions = config.driver(None), config.versions
    if config.sources.has_driver_history and default:
        try:
            config.sources.release(default)
        except UsageError as error:
            raise Untestable(f"driver.source: {error}") from error
    if not versions:
        return "none listed"
    number = text.count(len(versions), "version")
    return f"{number}, {versions[0]} to {versions[-1]}; the default is {default}"
