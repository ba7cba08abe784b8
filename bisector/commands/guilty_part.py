"""Goes on inside the file that `compiler` has found: to the flag, pass, function and workaround."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bisector import redaction, text
from bisector.axes.passes import PassAxis
from bisector.axes.sets import Changes
from bisector.commands.earlier import STEADY_RATE
from bisector.commands.passes import LOOKS_THE_SAME
from bisector.compilers import passes
from bisector.compilers.ends import End, FlagChanges
from bisector.compilers.passes import Compiler
from bisector.engine.pass_search import first_failing_pass, guilty_pass
from bisector.engine.result import Result
from bisector.engine.session import Session
from bisector.engine.smallest_set import passes_at, smallest_sets
from bisector.engine.trace import trace
from bisector.model import LINK, WHOLE_BUILD, Compiling, Finding, Note, NoteKind, Point
from bisector.probe.job import Job
from bisector.probe.wrapping import GUILTY_LOG

_MOST_WHOLE_BUILDS = 2  # for a workaround


class Survey(NamedTuple):
    """What the first build has shown."""

    version: str  # as BAD prints it
    files: int
    differing: dict[str, str]  # each source file, with the command that compiles it
    links: bool
    bypassing: list[str]  # the objects that some other compiler has made


class GuiltyPart:
    """One test's source file or link. All the rest is as GOOD makes it, but for what it needs."""

    def __init__(
        self,
        session: Session,
        ends: tuple[End, End],
        survey: Survey,
        test: str,
        name: str,
        result: Result,
        good: Point,
    ) -> None:
        assert result.smallest
        self._session, self._test, self._name, self._survey = session, test, name, survey
        self._ends, self._answer = ends, result.answer
        self._good, self._failing = good, result.smallest
        self._compiler = passes.by_version(survey.version)
        self._flags: tuple[str, ...] | None = None
        self._of_passes: Result | None = None
        self._function: str | None = None
        self._notes: list[Note] = []

    def search(self) -> None:
        is_steady = not any(seen.fails and seen.passes for seen in self._answer.seen.values())
        rate = max(self._session.question.min_rate, STEADY_RATE if is_steady else 0)
        with self._session.asking(min_rate=rate):
            self._flags = self._fewest_flags()
            if self._compiler and self._name not in (LINK, WHOLE_BUILD):
                self._search_passes(self._compiler)

    def proven_pass(self) -> Result | None:
        """Its two sides differ only inside this file, so they prove the file too."""
        likely, self._of_passes = self._of_passes, None
        if not likely:
            return None
        proven = trace(self._session, likely.axis, {self._test: self._answer.failure})[self._test]
        if guilty_pass(proven) != guilty_pass(likely):
            self._note(NoteKind.OBSTACLE, "The pass could not be proved on clean builds.")
            return None
        self._of_passes = proven.noted(*likely.notes)
        return self._of_passes

    def described(self, finding: Finding) -> Finding:
        guilty = guilty_pass(self._of_passes) if self._of_passes else None
        summary = "broke in the link step" if self._name == LINK else f"broke in {self._name}"
        if guilty:
            summary += f", after the pass {guilty.name}"
            self._note(NoteKind.ADVICE, LOOKS_THE_SAME)
        elif finding.before and finding.after:
            before = replace(finding.before, label=f"{self._name} by GOOD")
            after = replace(finding.after, label=f"{self._name} by BAD")
            finding = replace(finding, before=before, after=after)
        if command := self._survey.differing.get(self._name):
            self._note(NoteKind.ROUTE, f"The build compiles it so: {command}")
        workaround = self._workaround([*([guilty.name] if guilty else []), *(self._flags or ())])
        return replace(
            finding,
            summary=summary,
            culprit=self._name,
            guilty_pass=guilty and guilty.name,
            function=guilty and (guilty.function or self._function),
            flags=self._flags,
            workaround=workaround,
            notes=(*finding.notes, *self._notes),
        )

    def _with_flags(self, flags: Sequence[str], words: str) -> Point:
        assert self._failing.compiling
        others = tuple(part for part in self._failing.compiling.by_bad if part != self._name)
        compiling = Compiling(others, self._name, tuple(flags))
        return replace(self._failing, compiling=compiling, variant=f"{self._name} {words}")

    def _with_options(self, options: str, words: str) -> Point:
        return self._with_flags([*self._ends[1].flags, *shlex.split(options)], words)

    def _fewest_flags(self) -> tuple[str, ...] | None:
        good, bad = self._ends
        if good.program != bad.program or good.driver or bad.driver:
            return None
        changes = FlagChanges(good, bad)
        if len(changes.names) < 2:
            return tuple(map(changes.describe, changes.names))

        def point_with(names: tuple[str, ...]) -> Point:
            flags = changes.applied(names)
            return self._with_flags(flags, f"with {' '.join(flags) or 'no flag'}")

        axis = Changes(
            "compiler", self._failing, changes.names, changes.describe, point_with
        ).axis()
        result = smallest_sets(self._session, axis, {self._test: self._answer.failure})[self._test]
        if not (result.smallest and result.answer.change == "broke"):
            self._note(NoteKind.OBSTACLE, "The flags could not be told apart.")
            return None
        chosen = {result.axis.names[result.answer.after], *result.needs}
        return tuple(flag for flag in map(changes.describe, changes.names) if flag in chosen)

    def _search_passes(self, compiler: Compiler) -> None:
        lines = self._printed(compiler.list_options or passes.limiting(compiler, passes.NO_LIMIT))
        compilations = passes.listed(compiler, lines)
        if len(compilations) != 1:
            why = "counts them anew for each of several targets" if compilations else "listed none"
            self._note(NoteKind.OBSTACLE, f"No pass was searched, since the compiler {why}.")
            return
        axis_of = partial(
            PassAxis, "compiler", compiler, with_options=self._with_options, whole=self._failing
        )
        result = first_failing_pass(
            self._session,
            axis_of,
            compilations[0],
            self._test,
            self._answer.failure,
            by_name=not compiler.limit,
            is_false_cure=self._has_gone_silent,
        )
        if not guilty_pass(result) or self._has_gone_silent(result.axis.points[result.answer.good]):
            self._note(NoteKind.OBSTACLE, self._why_no_pass(result))
            return
        self._of_passes = result
        self._function = self._guilty_function(compiler, lines, result)

    def _why_no_pass(self, result: Result) -> str:
        axis, answer = result.axis, result.answer
        if "-flto" in f"{self._survey.differing.get(self._name)} {self._ends[1].flags}":
            return "With -flto, most passes run in the link, where they are not searched."
        if (answer.verdict, answer.behaviour) == ("no_change", "fail"):
            return PassAxis.further_back
        if answer.verdict != "range" or answer.behaviour:
            return "No one pass could be named."
        return (
            f"No one pass could be named. The test passes at {axis.label(answer.before)}, and "
            f"fails this way from {axis.label(answer.after)} on. In between it fails in another "
            "way, or gives no result."
        )

    def _printed(self, options: str) -> list[str]:
        """By the compiler, for this file."""
        session, point = self._session, self._with_options(options, "to list its passes")
        if not session.journal.probes_at(point):
            session.probe_all([Job(point, incremental=session.question.incremental)])
        logs = self._logs(point, "build.log" if session.question.build_only else GUILTY_LOG)[:1]
        return [line.rstrip() for log in logs for line in text.lines_of(log)]

    def _logs(self, point: Point, pattern: str) -> list[Path]:
        journal = self._session.journal
        return [
            log for p in journal.probes_at(point) for log in (journal.logs / p.logs).glob(pattern)
        ]

    def _has_gone_silent(self, point: Point) -> bool:
        """A program that has lost its code also exits with 0."""

        def prints(at: Point) -> bool:
            return any(log.stat().st_size for log in self._logs(at, "test-*.log"))

        return prints(self._good) and not prints(point)

    def _guilty_function(self, compiler: Compiler, lines: list[str], result: Result) -> str | None:
        """With the later passes off, the guilty one is let loose on one more function at a time."""
        assert isinstance(result.axis, PassAxis)
        if not (compiler.function_pattern and compiler.disable_in):
            return None
        found = filter(None, map(re.compile(compiler.function_pattern).search, lines))
        names = {each["symbol"]: each["name"] for each in found}
        if not names:
            return None
        guilty, *later = result.axis.pipeline[result.answer.after - 1 :]
        template = compiler.disable_in.replace("{pass}", guilty.name)

        def point_with(symbols: tuple[str, ...]) -> Point:
            if not (spared := ",".join(symbol for symbol in names if symbol not in symbols)):
                return result.axis.points[result.answer.after]
            options = (
                f"{passes.disabling(compiler, later)} {template.replace('{functions}', spared)}"
            )
            functions = text.count(len(symbols), "function")
            return self._with_options(options, f"with {guilty.name} in {functions}")

        axis = Changes("compiler", self._failing, list(names), names.__getitem__, point_with).axis()
        inner = trace(self._session, axis, {self._test: self._answer.failure})[self._test]
        is_found = (inner.answer.verdict, inner.answer.change) == ("found", "broke")
        return inner.axis.names[inner.answer.after] if is_found else None

    def _workaround(self, causes: list[str]) -> str | None:
        """Each candidate is tried on this part first, which costs no build."""
        question = self._session.question
        if not self._compiler or question.metric or question.build_only:
            return None
        for tried, options in enumerate(self._curing_this_part(self._compiler, causes), 1):
            flags = (*self._ends[1].flags, *shlex.split(options))
            whole = Compiling(guilty=WHOLE_BUILD, flags=flags)
            if self._cures(replace(self._good, compiling=whole, variant=f"by BAD with {options}")):
                return options
            self._note(NoteKind.REMEDY, f"{options} cures this part, but not a whole build by BAD.")
            if tried == _MOST_WHOLE_BUILDS:
                break
        return None

    def _curing_this_part(self, compiler: Compiler, causes: list[str]) -> Iterator[str]:
        hints = compiler.undefined_behaviour if self._name != LINK else []
        for options in dict.fromkeys([*hints, *passes.workarounds(compiler, causes or [""])]):
            if self._cures(self._with_options(options, f"with {options}")):
                if options in hints:
                    self._note(
                        NoteKind.WARNING,
                        f"{options} cures it, which points to undefined behaviour in the program. "
                        "Look for that before you report a bug in the compiler.",
                    )
                yield options

    def _cures(self, point: Point) -> bool:
        is_cured = passes_at(self._session, point, self._test, self._answer)
        return is_cured and not self._has_gone_silent(point)

    def _note(self, kind: NoteKind, words: str) -> None:
        self._notes.append(Note(kind, redaction.redact(words)))
