"""Looks inside the file that `compiler` blames, for the flag, pass, function and a workaround.

Suppose that the test fails when fold.c is compiled by `gcc -O2 -g` and not by `gcc -O0`. Each of
these steps compiles only fold.c again, and links:

1. Mixes of the two sets of flags show that -O2 is enough.
2. Running only the first n passes shows the pass after which the test first fails.
3. Turning that pass on for one more function at a time shows the function. Clang prints the
   function with each pass, so only GCC needs this step.
4. Flags that suit the pass, such as -fno-tree-vectorize, are tried as workarounds. One that cures
   the test is then checked on a whole build by BAD.
"""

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
from bisector.commands.common import probe_once
from bisector.commands.earlier import STEADY_RATE
from bisector.commands.passes import UNDEFINED_BEHAVIOUR_CAVEAT
from bisector.compilers import passes
from bisector.compilers.ends import End, FlagChanges
from bisector.compilers.labels import made_by, who_makes
from bisector.compilers.passes import Compiler
from bisector.conclusions import Finding, Note, NoteKind
from bisector.engine.pass_search import first_failing_pass, guilty_pass
from bisector.engine.result import Result, Tests
from bisector.engine.session import Session
from bisector.engine.smallest_set import passes_at, smallest_sets
from bisector.engine.trace import trace
from bisector.model import LINK, WHOLE_BUILD, Compiling, Point
from bisector.probe.job import Job
from bisector.probe.wrapping import GUILTY_LOG

_MOST_WHOLE_BUILDS = 2  # how many workarounds are checked on a whole build, which is expensive


class Survey(NamedTuple):
    """What the first build, which compiles each file with both compilers, has shown."""

    version: str  # what BAD prints for --version
    files: int  # how many source files the build compiles
    differing: dict[str, str]  # each file whose two objects differ, with its compile command
    links: bool  # whether the build links through the wrapper
    bypassing: list[str]  # the objects that were made without the wrapper


class GuiltyPart:
    """The source file or link that makes one test fail, and the searches inside it.

    GOOD makes the rest of the build, except for other parts that the failure needs BAD to make.
    Call `search`, `prove_pass` and `complete`, in that order.
    """

    def __init__(
        self,
        session: Session,
        ends: tuple[End, End],
        survey: Survey,
        test: str,
        name: str,
        result: Result,
        all_by_good: Point,
    ) -> None:
        assert result.smallest_point
        self._session = session
        self._good, self._bad = ends
        self._survey = survey
        self._test = test
        self._name = name  # the file's path, or LINK
        self._answer = result.answer
        self._tests: Tests = {test: result.answer.failure}
        self._all_by_good = all_by_good
        self._failing = result.smallest_point
        self._compiler = passes.by_version(survey.version)  # None if we do not know BAD's passes
        # What the searches have found so far.
        self._flags: tuple[str, ...] | None = None
        self._pass_result: Result | None = None
        self._function: str | None = None
        self._notes: list[Note] = []

    def search(self) -> None:
        """Searches for the flags, the pass and the function."""
        rate = self._session.question.min_rate
        is_flaky = any(seen.fails and seen.passes for seen in self._answer.seen.values())
        if not is_flaky:
            rate = max(rate, STEADY_RATE)
        with self._session.with_question(min_rate=rate):
            self._flags = self._fewest_flags()
            if self._compiler and self._name != LINK:
                self._search_passes(self._compiler)

    def prove_pass(self) -> Result | None:
        """Proves the likely pass with clean builds. Returns None if there is none, or that fails.

        The two sides of the pass differ only inside this file, so they prove the file too.
        """
        likely = self._pass_result
        if not likely:
            return None
        proven = trace(self._session, likely.axis, self._tests)[self._test]
        if guilty_pass(proven) == guilty_pass(likely):
            self._pass_result = proven.with_notes(*likely.notes)
        else:
            self._pass_result = None
            self._note(NoteKind.OBSTACLE, "The pass could not be proved on clean builds.")
        return self._pass_result

    def complete(self, finding: Finding) -> Finding:
        """Looks for a workaround, and adds it to the finding with all else that was found."""
        guilty = guilty_pass(self._pass_result) if self._pass_result else None
        summary = "broke in the link step" if self._name == LINK else f"broke in {self._name}"
        causes = list(self._flags or ())
        if guilty:
            summary += f", after the pass {guilty.name}"
            causes.insert(0, guilty.name)
            function = guilty.function or self._function
            finding = replace(finding, guilty_pass=guilty.name, function=function)
            self._note(NoteKind.ADVICE, UNDEFINED_BEHAVIOUR_CAVEAT)
        elif finding.before and finding.after:
            before = replace(finding.before, label=made_by("GOOD", self._name))
            after = replace(finding.after, label=made_by("BAD", self._name))
            finding = replace(finding, before=before, after=after)
        if command := self._survey.differing.get(self._name):
            self._note(NoteKind.ROUTE, f"The build compiles the file with: {command}")
        workaround = self._workaround(causes)  # this may add notes
        return replace(
            finding,
            summary=summary,
            culprit=self._name,
            flags=self._flags,
            workaround=workaround,
            notes=(*finding.notes, *self._notes),
        )

    def _with_flags(self, flags: Sequence[str], how: str) -> Point:
        """Returns the point at which BAD makes this part with `flags` in place of its own.

        `how` ends the point's label, as in "BAD compiles fold.c with -O1".
        """
        assert self._failing.compiling
        others = tuple(part for part in self._failing.compiling.by_bad if part != self._name)
        return replace(
            self._failing,
            compiling=Compiling(others, self._name, tuple(flags)),
            variant=f"{who_makes('BAD', [self._name])} {how}",
        )

    def _with_options(self, options: str, how: str) -> Point:
        """Returns the point at which BAD makes this part with `options` after its own flags."""
        return self._with_flags([*self._bad.flags, *shlex.split(options)], how)

    def _fewest_flags(self) -> tuple[str, ...] | None:
        """Returns the fewest changes of flags that make the test fail.

        Returns None if the ends are different compilers, or if the search finds no such set.
        """
        good, bad = self._good, self._bad
        if good.program != bad.program or good.driver or bad.driver:
            return None
        changes = FlagChanges(good, bad)
        described = tuple(map(changes.describe, changes.names))
        if len(described) < 2:
            return described

        def point_with(names: tuple[str, ...]) -> Point:
            flags = changes.applied(names)
            return self._with_flags(flags, f"with {' '.join(flags) or 'no flags'}")

        mixes = Changes("compiler", self._failing, changes.names, changes.describe, point_with)
        result = smallest_sets(self._session, mixes.axis(), self._tests)[self._test]
        if not (result.smallest_point and result.answer.change == "broke"):
            self._note(NoteKind.OBSTACLE, "The search could not tell which flags are to blame.")
            return None
        needed = {result.axis.names[result.answer.after], *result.needs}
        return tuple(flag for flag in described if flag in needed)

    def _search_passes(self, compiler: Compiler) -> None:
        """Finds the likely pass and its function, or notes why there is none."""
        listing = self._list_passes(compiler)
        compilations = passes.listed(compiler, listing)
        if len(compilations) != 1:
            why = "counts them anew for each of several targets" if compilations else "listed none"
            self._note(NoteKind.OBSTACLE, f"The passes were not searched: the compiler {why}.")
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
        self._pass_result = result
        self._function = self._guilty_function(compiler, listing, result)

    def _why_no_pass(self, result: Result) -> str:
        axis, answer = result.axis, result.answer
        if "-flto" in f"{self._survey.differing.get(self._name)} {self._bad.flags}":
            return "With -flto, most passes run in the link, where they are not searched."
        if (answer.verdict, answer.behaviour) == ("no_change", "fail"):
            return PassAxis.advice_if_ends_fail
        if answer.verdict != "range" or answer.behaviour:
            return "The search found no single pass to blame."
        return (
            "The search found no single pass to blame. The test passes "
            f"{axis.label(answer.before)}, and first fails this way {axis.label(answer.after)}. "
            "In between it fails in another way, or gives no result."
        )

    def _list_passes(self, compiler: Compiler) -> list[str]:
        """Has BAD list its passes as it compiles this file, and returns the lines it prints."""
        question = self._session.question
        options = compiler.list_options or passes.limiting(compiler, passes.NO_LIMIT)
        point = self._with_options(options, "and lists its passes")
        probe_once(self._session, Job(point, incremental=question.incremental))
        logs = self._logs(point, "build.log" if question.build_only else GUILTY_LOG)
        return [line.rstrip() for line in text.lines_of(logs[0])] if logs else []

    def _logs(self, point: Point, pattern: str) -> list[Path]:
        """Returns the logs of the point's probes whose names match a glob."""
        journal = self._session.journal
        folders = (journal.logs / probe.logs for probe in journal.probes_at(point))
        return [log for folder in folders for log in folder.glob(pattern)]

    def _has_gone_silent(self, point: Point) -> bool:
        """Whether the test prints something when GOOD builds it, but nothing at this point.

        Such a run is not a cure, even if it passes: a program that has lost its code exits with 0.
        """

        def prints(at: Point) -> bool:
            return any(log.stat().st_size for log in self._logs(at, "test-*.log"))

        return prints(self._all_by_good) and not prints(point)

    def _guilty_function(
        self, compiler: Compiler, listing: list[str], result: Result
    ) -> str | None:
        """Finds the function in which the guilty pass does its harm.

        The later passes stay off, and the guilty pass runs on one more function at a time.
        """
        assert isinstance(result.axis, PassAxis)
        if not (compiler.function_pattern and compiler.disable_in):
            return None
        matches = filter(None, map(re.compile(compiler.function_pattern).search, listing))
        names = {match["symbol"]: match["name"] for match in matches}
        if not names:
            return None
        guilty, *later = result.axis.pipeline[result.answer.after - 1 :]
        template = compiler.disable_in.replace("{pass}", guilty.name)

        def point_with(symbols: tuple[str, ...]) -> Point:
            spared = ",".join(symbol for symbol in names if symbol not in symbols)
            if not spared:
                return result.axis.points[result.answer.after]
            later_off = passes.disabling(compiler, later)
            guilty_off = template.replace("{functions}", spared)
            how = f"with {guilty.name} on in {text.count(len(symbols), 'function')}"
            return self._with_options(f"{later_off} {guilty_off}", how)

        functions = Changes("compiler", self._failing, list(names), names.__getitem__, point_with)
        inner = trace(self._session, functions.axis(), self._tests)[self._test]
        if (inner.answer.verdict, inner.answer.change) != ("found", "broke"):
            return None
        return inner.axis.names[inner.answer.after]

    def _workaround(self, causes: list[str]) -> str | None:
        """Returns options that cure a whole build by BAD, given the guilty pass and flags.

        Each candidate is first tried on this part alone, which takes no full build.
        """
        question = self._session.question
        if not self._compiler or question.metric or question.build_only:
            return None
        for tried, options in enumerate(self._cures_of_this_part(self._compiler, causes), 1):
            flags = (*self._bad.flags, *shlex.split(options))
            whole_build = replace(
                self._all_by_good,
                compiling=Compiling(guilty=WHOLE_BUILD, flags=flags),
                variant=f"{who_makes('BAD', [WHOLE_BUILD])} with {options}",
            )
            if self._is_cured(whole_build):
                return options
            self._note(NoteKind.REMEDY, f"{options} cures this part, but not a whole build by BAD.")
            if tried == _MOST_WHOLE_BUILDS:
                break
        return None

    def _cures_of_this_part(self, compiler: Compiler, causes: list[str]) -> Iterator[str]:
        """Tries options on this part, one by one, and yields those that make the test pass."""
        defining_flags = compiler.undefined_behaviour if self._name != LINK else ()
        # With no known cause, the empty one still matches the catch-all workarounds, such as -O1.
        candidates = [*defining_flags, *passes.workarounds(compiler, causes or [""])]
        for options in dict.fromkeys(candidates):
            if not self._is_cured(self._with_options(options, f"with {options}")):
                continue
            if options in defining_flags:
                self._note(
                    NoteKind.WARNING,
                    f"{options} cures it, which points to undefined behaviour in the program. "
                    "Look for that before you report a bug in the compiler.",
                )
            yield options

    def _is_cured(self, point: Point) -> bool:
        test_passes = passes_at(self._session, point, self._test, self._answer)
        return test_passes and not self._has_gone_silent(point)

    def _note(self, kind: NoteKind, message: str) -> None:
        self._notes.append(Note(kind, redaction.redact(message)))
