"""Gathers what a test wrote, and keeps it as the reference or judges it by that."""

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
from bisector.outputs.names import Names
from bisector.probe.job import Context, Job, Setup
from bisector.probe.workspace import Workspace
from bisector.recipe.schema import Compare
from bisector.runners.base import RunnerCall
from bisector.storage import inventory, references

_KEPT_BYTES = 4 << 20  # of an output that differs, among the logs
_STDOUT_IN_LOG = 1 << 18


class ProbeOutputs:
    """Those of one probe's tests, each of which has a process to itself."""

    def __init__(
        self,
        settings: Compare,
        patterns: list[str],
        workdir: Path,
        workspace: Workspace,
        job: Job,
        context: Context,
    ) -> None:
        self._settings, self._job, self._context = settings, job, context
        self._workspace, self._setup = workspace, workspace.environment.setup
        self._patterns = [pattern for pattern in patterns if pattern != STDOUT]
        self._stdout = context.logs / STDOUT if STDOUT in patterns else None
        self._workdir = workdir
        self._before: dict[Path, inventory.Stamp] = {}

    @contextmanager
    def of_one_process(self) -> Iterator[None]:
        """The files that it makes in the workspace are removed, so that no later run finds them."""
        self._before = {file: inventory.stamp(file.stat()) for file in self._files().values()}
        try:
            yield
        finally:
            for file in self._files().values():
                if file not in self._before and self._is_ours(file):
                    file.unlink()
            if self._stdout:
                self._stdout.unlink(missing_ok=True)

    def redirected(self, call: RunnerCall) -> RunnerCall:
        """So that standard output is apart from the warnings on standard error."""
        if not self._stdout:
            return call
        self._stdout.touch()
        env = {**call.env, "BISECTOR_STDOUT": self._workspace.test_runtime.path(self._stdout)}
        return replace(call, script=f'exec >>"$BISECTOR_STDOUT"\n{call.script}', env=env)

    def add_to_log(self, log: Path) -> None:
        """The end of standard output, for runners and people. A failure's last words stay last."""
        if not self._stdout:
            return
        joined = log.with_suffix(".joined")
        with self._stdout.open("rb") as stdout, log.open("rb") as rest, joined.open("wb") as file:
            stdout.seek(max(0, self._stdout.stat().st_size - _STDOUT_IN_LOG))
            file.write(stdout.read(_STDOUT_IN_LOG))
            shutil.copyfileobj(rest, file)
        joined.replace(log)

    def judged(self, seen: Observation, log: Path) -> Observation:
        if seen.outcome is not Outcome.PASS:
            return seen
        reference, written = self._job.reference, self._written()
        if not reference or seen.test not in reference.left_out:
            return self._saved_as_reference(seen, written)
        settings, point = self._settings, self._job.point
        rules = lines.Rules(
            self._masks(),
            Names(_names(self._setup, reference.point), _names(self._setup, point)),
            re.compile(settings.ignore) if settings.ignore else None,
            reference.left_out[seen.test],
        )
        found = OutputComparison(settings.rtol, settings.atol)
        old = outputs.saved_in(references.of_test(self._context.references, seen.test))
        outputs.compare(old, written, rules, found)
        difference = found.difference(with_lines=point.content == reference.point.content)
        if not difference.first:
            return replace(seen, difference=difference)
        small = {name: file for name, file in written.items() if file.stat().st_size < _KEPT_BYTES}
        self._save(small, log.with_suffix(""))
        match = self._setup.recipe.test.match
        return replace(
            seen,
            outcome=Outcome.FAIL,
            signature=DIFFERS,
            detail="\n".join(filter(None, [difference.first, difference.largest_error])),
            # Several changes of a mix may each move the output, and none alone to BAD's very own.
            symptom=DIFFERS if self._setup.mix else found.symptom,
            matched=bool(match and re.search(match, difference.first)),
            difference=difference,
        )

    def _saved_as_reference(self, seen: Observation, written: Mapping[str, Path]) -> Observation:
        for typed, pattern in zip(self._settings.files, self._patterns, strict=True):
            if not any(file in written.values() for file in self._matching(pattern)):
                return replace(seen, outcome=Outcome.NO_RESULT, detail=f"It wrote no {typed}.")
        folder = references.of_test(self._context.logs / references.FOLDER, seen.test)
        folder.mkdir(parents=True, exist_ok=True)
        self._save(written, folder)
        return seen

    def _save(self, files: Mapping[str, Path], folder: Path) -> None:
        for name, file in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            masks = self._masks() if outputs.is_text(name, file) else {}
            with (folder / name).open("wb") as copy:
                copy.writelines(lines.masked(file, masks))

    def _written(self) -> dict[str, Path]:
        """By this run, or by the point's build. Any other file is left over from something else."""
        was_built = bool(self._setup.recipe.build.scripts)
        files = {
            name: file
            for name, file in self._files().items()
            if self._before.get(file) != inventory.stamp(file.stat())
            or (was_built and self._is_ours(file))
        }
        return {STDOUT: self._stdout, **files} if self._stdout else files

    def _files(self) -> dict[str, Path]:
        matches = (file for pattern in self._patterns for file in self._matching(pattern))
        return {self._name(file): file for file in matches}

    def _matching(self, pattern: str) -> Iterator[Path]:
        """A folder stands for all the files in it."""
        spellings, own = [pattern], self._setup.checkout
        if own and Path(pattern).is_relative_to(own):  # the commands may be redirected from there
            spellings.append(str(self._workspace.checkout / Path(pattern).relative_to(own)))
        for spelling in spellings:
            if (self._workdir / spelling).exists():  # it may have brackets
                spelling = glob.escape(spelling)
            for name in sorted(glob.glob(spelling, root_dir=self._workdir, recursive=True)):
                path = Path(os.path.normpath(self._workdir / name))
                yield from [path] if path.is_file() else outputs.saved_in(path).values()

    def _name(self, file: Path) -> str:
        """The same at every point."""
        bases = self._workdir, self._workspace.checkout, self._workspace.root, Path("/")
        return next(str(file.relative_to(base)) for base in bases if file.is_relative_to(base))

    def _is_ours(self, file: Path) -> bool:
        places = file.parent.resolve(), file.resolve()
        return all(place.is_relative_to(self._workspace.root) for place in places)

    def _masks(self) -> dict[bytes, bytes]:
        workspace, runtime = self._workspace, self._workspace.test_runtime
        masks = {
            workspace.variables()["BISECTOR_DRIVER_DIR"]: "<driver>",
            runtime.path(workspace.root): "<workspace>",
            runtime.path(self._context.logs): "<logs>",
            **dict.fromkeys(redaction.secret_values(), "***"),
        }
        return {os.fsencode(own): mask.encode() for own, mask in masks.items()}


def _names(setup: Setup, point: Point) -> dict[str, str]:
    names = {"commit": point.commit, "driver": point.driver, "source": point.source}
    names |= {hold.path: hold.commit for hold in point.holds}
    if setup.mix:
        packages = setup.mix.lines(point).items()
        names |= {key: each.value for key, each in packages if key in setup.mix.differing_packages}
    return {key: name for key, name in names.items() if name}
