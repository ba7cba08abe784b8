"""Gathers a test's outputs for --compare, and saves them as the reference or compares them."""

import glob
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bisector import outputs, redaction
from bisector.model import DIFFERS, STDOUT, Observation, Outcome, Point
from bisector.outputs import lines
from bisector.outputs.comparison import OutputComparison
from bisector.outputs.names import PointNames
from bisector.probe.job import Context, Job, Setup
from bisector.probe.workspace import Workspace
from bisector.recipe.schema import Compare
from bisector.runners.base import RunnerCall
from bisector.storage import inventory, references

_LARGEST_KEPT = 4 << 20  # bytes; smaller outputs of a run that differs are kept with the logs
_STDOUT_IN_LOG = 1 << 18  # so many bytes from the end of standard output go into the log


class ProbeOutputs:
    """Handles the outputs of one probe's tests. Each test must have a process to itself."""

    def __init__(
        self,
        settings: Compare,
        patterns: list[str],
        workdir: Path,
        workspace: Workspace,
        job: Job,
        context: Context,
    ) -> None:
        self._settings = settings
        self._job = job
        self._context = context
        self._workspace = workspace
        self._setup = workspace.environment.setup
        self._patterns = [pattern for pattern in patterns if pattern != STDOUT]
        self._stdout = context.logs / STDOUT if STDOUT in patterns else None
        self._workdir = workdir
        self._before: dict[Path, inventory.Stamp] = {}  # the outputs that predate the process

    @contextmanager
    def around_process(self) -> Iterator[None]:
        """Notes which outputs exist, and afterwards removes new ones so no later run finds them."""
        self._before = {file: inventory.stamp(file.stat()) for file in self._files().values()}
        try:
            yield
        finally:
            for file in self._files().values():
                if file not in self._before and self._is_in_workspace(file):
                    file.unlink()
            if self._stdout:
                self._stdout.unlink(missing_ok=True)

    def redirected(self, call: RunnerCall) -> RunnerCall:
        """Sends the call's standard output to a file, away from the warnings on standard error."""
        if not self._stdout:
            return call
        self._stdout.touch()
        env = {**call.env, "BISECTOR_STDOUT": self._workspace.test_runtime.path(self._stdout)}
        return replace(call, script=f'exec >>"$BISECTOR_STDOUT"\n{call.script}', env=env)

    def add_to_log(self, log: Path) -> None:
        """Copies the end of standard output into the log, where runners and people look for it.

        It goes before standard error, so that a failure's message stays at the end.
        """
        if not self._stdout:
            return
        joined = log.with_suffix(".joined")
        with self._stdout.open("rb") as stdout, log.open("rb") as rest, joined.open("wb") as file:
            stdout.seek(max(0, self._stdout.stat().st_size - _STDOUT_IN_LOG))
            file.write(stdout.read(_STDOUT_IN_LOG))
            shutil.copyfileobj(rest, file)
        joined.replace(log)

    def judged(self, seen: Observation, log: Path) -> Observation:
        """Turns a pass into a failure if the run's outputs differ from the reference.

        If the test has no reference yet, its outputs are saved as one.
        """
        if seen.outcome is not Outcome.PASS:
            return seen
        reference = self._job.reference
        written = self._written()
        if not reference or seen.test not in reference.left_out:
            return self._saved_as_reference(seen, written)
        settings = self._settings
        point = self._job.point
        rules = lines.TextRules(
            self._masks(),
            PointNames(_names(self._setup, reference.point), _names(self._setup, point)),
            re.compile(settings.ignore) if settings.ignore else None,
            reference.left_out[seen.test],
        )
        found = OutputComparison(settings.rtol, settings.atol)
        old = outputs.saved_in(references.of_test(self._context.references, seen.test))
        outputs.compare(old, written, rules, found)
        difference = found.difference(with_lines=point.content == reference.point.content)
        if not difference.first:
            return replace(seen, difference=difference)
        small = {
            name: file for name, file in written.items() if file.stat().st_size < _LARGEST_KEPT
        }
        self._save(small, log.with_suffix(""))
        match = self._setup.recipe.test.match
        return replace(
            seen,
            outcome=Outcome.FAIL,
            signature=DIFFERS,
            detail="\n".join(filter(None, [difference.first, difference.largest_error])),
            # Several changes of a mix may each shift the output a little, so that none of them
            # alone gives BAD's output. Any difference therefore counts as the same symptom.
            symptom=DIFFERS if self._setup.mix else found.symptom,
            matched=bool(match and re.search(match, difference.first)),
            difference=difference,
        )

    def _saved_as_reference(self, seen: Observation, written: Mapping[str, Path]) -> Observation:
        """Saves the run's outputs as the reference. The run has no result if one is missing."""
        for typed, pattern in zip(self._settings.files, self._patterns, strict=True):
            if not any(file in written.values() for file in self._matching(pattern)):
                return replace(seen, outcome=Outcome.NO_RESULT, detail=f"It wrote no {typed}.")
        folder = references.of_test(self._context.logs / references.FOLDER, seen.test)
        folder.mkdir(parents=True, exist_ok=True)
        self._save(written, folder)
        return seen

    def _save(self, files: Mapping[str, Path], folder: Path) -> None:
        """Copies the files into `folder`, with the paths and secrets in text files masked."""
        for name, file in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            masks = self._masks() if outputs.is_text(name, file) else {}
            with (folder / name).open("wb") as copy:
                copy.writelines(lines.masked(file, masks))

    def _written(self) -> dict[str, Path]:
        """Returns the outputs that this run or the point's build has written, by name.

        Any other file that matches a pattern is left over from something else.
        """
        was_built = bool(self._setup.recipe.build.scripts)
        files = {
            name: file
            for name, file in self._files().items()
            if self._before.get(file) != inventory.stamp(file.stat())
            or (was_built and self._is_in_workspace(file))
        }
        return {STDOUT: self._stdout, **files} if self._stdout else files

    def _files(self) -> dict[str, Path]:
        """Returns all files that match the patterns, by name."""
        matches = (file for pattern in self._patterns for file in self._matching(pattern))
        return {self._name(file): file for file in matches}

    def _matching(self, pattern: str) -> Iterator[Path]:
        """Yields the files that match a pattern. A folder stands for all the files in it."""
        spellings = [pattern]
        users_checkout = self._setup.checkout
        if users_checkout and Path(pattern).is_relative_to(users_checkout):
            # The command may have been redirected to write into the point's checkout instead.
            relative = Path(pattern).relative_to(users_checkout)
            spellings.append(str(self._workspace.checkout / relative))
        for spelling in spellings:
            if (self._workdir / spelling).exists():  # a plain name, even if it has brackets
                spelling = glob.escape(spelling)
            for name in sorted(glob.glob(spelling, root_dir=self._workdir, recursive=True)):
                path = Path(os.path.normpath(self._workdir / name))
                if path.is_file():
                    yield path
                else:
                    yield from outputs.saved_in(path).values()

    def _name(self, file: Path) -> str:
        """Returns a relative name for the file, which is the same at every point."""
        bases = self._workdir, self._workspace.checkout, self._workspace.root, Path("/")
        return next(str(file.relative_to(base)) for base in bases if file.is_relative_to(base))

    def _is_in_workspace(self, file: Path) -> bool:
        places = file.parent.resolve(), file.resolve()
        return all(place.is_relative_to(self._workspace.root) for place in places)

    def _masks(self) -> dict[bytes, bytes]:
        """Returns a placeholder for each secret, and for each path that differs between probes."""
        workspace = self._workspace
        runtime = workspace.test_runtime
        masks = {
            workspace.variables()["BISECTOR_DRIVER_DIR"]: "<driver>",
            runtime.path(workspace.root): "<workspace>",
            runtime.path(self._context.logs): "<logs>",
            **dict.fromkeys(redaction.secret_values(), "***"),
        }
        return {os.fsencode(own): mask.encode() for own, mask in masks.items()}


def _names(setup: Setup, point: Point) -> dict[str, str]:
    """Returns the hashes and versions that identify a point, and that its outputs may print."""
    names = {"commit": point.commit, "driver": point.driver, "source": point.source}
    names |= {hold.path: hold.commit for hold in point.holds}
    if setup.mix:
        packages = setup.mix.lines(point).items()
        names |= {key: each.value for key, each in packages if key in setup.mix.differing_packages}
    return {key: name for key, name in names.items() if name}
