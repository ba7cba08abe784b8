"""`bisector compiler`: finds the source file that one of two compilers gets wrong.

A build consists of *parts*: its C and C++ files, and the link. A wrapper stands in for the
compiler, and lets either GOOD or BAD make each part. The first build is a *survey*: it compiles
each file with both, to see which objects differ. Only those files and the link can be to blame.

Suppose that a.c, b.c and fold.c differ. The search lets BAD make more and more of the link, a.c,
b.c and fold.c, and finds that the test first fails when fold.c is added. Both objects of each file
are stored, so a probe only links again. `guilty_part` then looks inside fold.c for the flag, the
pass and the function. Up to here each answer is taken on trust. Only the narrowest one is proved
with clean builds, since its two sides prove the wider answers too.
"""

import json
import os
from contextlib import AbstractContextManager
from dataclasses import replace

from bisector import redaction, text
from bisector.axes.sets import Changes, SetAxis
from bisector.catalogues.versions import listed_spelling
from bisector.commands.common import as_range, probe_once
from bisector.commands.guilty_part import GuiltyPart, Survey
from bisector.commands.invocation import Invocation, preview
from bisector.compilers.ends import End
from bisector.compilers.labels import who_makes
from bisector.conclusions import Finding, Note, NoteKind, Preview
from bisector.config.config import Config
from bisector.engine.expansion import expand, with_failures
from bisector.engine.reference_runs import take_reference
from bisector.engine.result import Result
from bisector.engine.session import Session
from bisector.engine.smallest_set import smallest_sets
from bisector.engine.trace import trace
from bisector.errors import UsageError
from bisector.findings.wording import findings_of
from bisector.model import LINK, WHOLE_BUILD, Compiling, Point
from bisector.probe.job import Job
from bisector.probe.wrapping import SURVEY
from bisector.storage.view import JournalView

# What --dry-run predicts besides the proof: two for the survey, and one for the workaround.
_FULL_BUILDS = 3


def bisect_compilers(
    invocation: Invocation, good: str, bad: str, commit: str | None, driver: str | None
) -> JournalView | Preview:
    """Searches between two compilers. Each is a command, or a driver version of the recipe."""
    config = invocation.configure(commit, moves_driver=True)
    if not config.recipe.build.run:
        raise UsageError("`compiler` needs a build command: give --build, or build.run")
    if config.options.ask:
        raise UsageError("`compiler` does not take --ask")
    ends = parse_ends(config, good, bad)
    config = replace(config, compilers=ends)
    base = config.sources.point(config.revision, ends[1].driver or config.driver(driver))
    title = f"compiler {good} to {bad}"
    if config.options.dry_run:
        return preview(config, title, base, 2, _FULL_BUILDS)

    scope = config.revision, base.driver, ends
    session = invocation.start(config, "compiler", title, scope, arguments=(good, bad))
    all_by_good = replace(
        base, compiling=Compiling(surveys=True), variant=who_makes("GOOD", [WHOLE_BUILD])
    )
    tests = with_failures(config, expand(session, config, [all_by_good]))
    survey = _survey(session, all_by_good)
    if not survey:
        return session.conclude((), finished=False)
    if config.recipe.test.compare:
        take_reference(session, all_by_good, tests)
    search = _CompilerSearch(session, config, ends, all_by_good, survey)
    with session.with_question(
        incremental=config.recipe.build.incremental is not False,
        confirm_clean=session.question.proves,
        checks_lucky_builds=False,
    ):
        with search.without_proof():
            likely = smallest_sets(session, search.axis(), tests)
        findings = [search.finding(test, result) for test, result in likely.items()]
    return session.conclude(findings, finished=not session.stopped_by)


def parse_ends(config: Config, good: str, bad: str) -> tuple[End, End]:
    """Returns the two compilers that the arguments GOOD and BAD name."""
    ends = _parse_end(config, good), _parse_end(config, bad)
    if ends[0] == ends[1]:
        raise UsageError("GOOD and BAD are the same compiler, with the same flags")
    return ends


def _parse_end(config: Config, typed: str) -> End:
    driver = config.recipe.driver
    is_version = typed[:1].isdigit() or typed in driver.versions
    if is_version:
        if not (driver.install or any(driver.versions.values())):
            raise UsageError(
                f"{typed} is not a compiler command, and the recipe installs no versions"
            )
        return End(driver=listed_spelling(typed, config.versions) if config.versions else typed)
    if redaction.redact(typed) != typed:
        raise UsageError(
            "GOOD and BAD are stored in the journal, so they must not hold a secret. "
            "Give that flag to the build command instead."
        )
    try:
        end = End.of_command(typed)
    except ValueError as error:
        raise UsageError(f"{typed}: {error}") from error
    if not end.program:
        raise UsageError(f"{typed!r} names no compiler; write it like 'clang-16 -O2'")
    # The build calls the compiler from other folders, where a relative path would not work.
    program = tuple(
        os.path.abspath(word) if "/" in word and os.path.exists(word) else word
        for word in end.program
    )
    return end._replace(program=program)


def _survey(session: Session, all_by_good: Point) -> Survey | None:
    """Makes the first build, and returns what it shows. Returns None if the budget is spent."""
    announcement = "The first build compiles each file with both compilers."
    probe = probe_once(session, Job(all_by_good), announcement)
    if not probe:
        return None
    file = session.journal.logs / probe.logs / SURVEY
    if not file.exists():
        why = probe.problem or "".join(run.detail for run in probe.observations)
        raise UsageError(f"the first build failed: {why}")
    survey = Survey(**json.loads(file.read_text()))
    objects = text.count(survey.files, "object file")
    session.tell_once(f"The compilers' output differs in {len(survey.differing)} of {objects}.")
    return survey


class _CompilerSearch:
    """Takes each test from the part that is likely to blame to a proven finding."""

    def __init__(
        self,
        session: Session,
        config: Config,
        ends: tuple[End, End],
        all_by_good: Point,
        survey: Survey,
    ) -> None:
        self._session = session
        self._config = config
        self._ends = ends
        self._all_by_good = all_by_good
        self._survey = survey
        self._parts = sorted(survey.differing)
        if survey.links:
            # The link comes first, since BAD's objects may need BAD's libraries, as with -fopenmp.
            self._parts.insert(0, LINK)

    def axis(self) -> SetAxis:
        """Returns the line along which BAD makes more and more parts."""
        if not self._parts:
            return self._whole_build_axis()
        return Changes("compiler", self._all_by_good, self._parts, point_with=self._by_bad).axis()

    def without_proof(self) -> AbstractContextManager[None]:
        """Makes the searches in the block stop at their likely answers."""
        return self._session.with_question(proves=False, second_build=False, confirm_clean=False)

    def finding(self, test: str, likely: Result) -> Finding:
        """Narrows down a test's likely result on `axis`, and proves it."""
        if not self._parts:
            return self._compare_whole_builds(test, likely)
        if (likely.answer.verdict, likely.answer.behaviour) == ("no_change", "pass"):
            # No part makes the test fail, but a whole build by BAD still may.
            whole = self._compare_whole_builds(test, likely)
            if whole.verdict != "range":
                return whole
            likely = self._prove_parts(test, likely)  # the mixed builds may have been stale
            if likely.answer.verdict == "no_change":
                return whole
        return self._look_inside(test, likely)

    def _look_inside(self, test: str, likely: Result) -> Finding:
        """Searches inside the guilty part. Proves the pass if there is one, or else the part."""
        part = self._guilty_part(test, likely)
        proven = None
        if part:
            with self.without_proof():
                part.search()
            proven = part.prove_pass()
        if not proven:
            proven = self._prove_parts(test, likely)
            if proven.smallest_point != likely.smallest_point:  # clean builds blame other parts
                likely = proven
                part = self._guilty_part(test, proven)
        (finding,) = findings_of(self._config, self._session.journal, {test: proven})
        finding = replace(finding, reproduce=None, needs=likely.needs)
        if not part or finding.verdict != "found":
            return finding
        with self.without_proof():
            return part.complete(finding)

    def _prove_parts(self, test: str, likely: Result) -> Result:
        """Repeats the search of the parts, this time with its proof."""
        return smallest_sets(self._session, self.axis(), {test: likely.answer.failure})[test]

    def _guilty_part(self, test: str, result: Result) -> GuiltyPart | None:
        """Returns the part that broke the test, if the result names one."""
        if not (result.smallest_point and result.answer.change == "broke"):
            return None
        assert isinstance(result.axis, SetAxis)
        (name,) = result.axis.between(result.answer.before, result.answer.after)
        return GuiltyPart(
            self._session, self._ends, self._survey, test, name, result, self._all_by_good
        )

    def _by_bad(self, parts: tuple[str, ...]) -> Point:
        """Returns the point at which BAD makes these parts, and GOOD the rest."""
        if not parts:
            return self._all_by_good
        if parts == (WHOLE_BUILD,):
            plan = Compiling(guilty=WHOLE_BUILD, flags=self._ends[1].flags)
        else:
            plan = Compiling(parts)
        return replace(self._all_by_good, compiling=plan, variant=who_makes("BAD", parts))

    def _whole_build_axis(self) -> SetAxis:
        """Returns a line of two points: a whole build by GOOD, and one by BAD."""
        base = self._all_by_good
        return Changes("compiler", base, [WHOLE_BUILD], lambda _: "BAD", self._by_bad).axis()

    def _compare_whole_builds(self, test: str, likely: Result) -> Finding:
        """Compares a whole build by GOOD with one by BAD, where no part is to blame.

        In a whole build, BAD also answers the checks with which the build configures itself.
        """
        results = trace(self._session, self._whole_build_axis(), {test: likely.answer.failure})
        (finding,) = findings_of(self._config, self._session.journal, results)
        finding = replace(finding, reproduce=None)
        always_passes = finding.verdict == "no_change" and likely.answer.behaviour == "pass"
        if always_passes and self._survey.bypassing:
            objects = ", ".join(text.abridged(self._survey.bypassing, 5))
            why = (
                f"These objects were not made through $CC or $CXX: {objects}. "
                "Pass both variables on to every part of the build."
            )
            return replace(
                finding,
                verdict="untestable",
                summary="untestable: it passes with BAD, but BAD did not make the whole build",
                notes=(Note(NoteKind.OBSTACLE, why),),
            )
        if finding.verdict != "found":
            return finding
        outcome = "fails" if finding.change == "broke" else "passes"
        why = (
            f"The test {outcome} when BAD makes the whole build, but not when BAD makes only the "
            "C and C++ files and the links. Look at what the build detects as it configures "
            "itself, at assembly files and at precompiled headers."
        )
        return as_range(finding, f"{finding.change} with BAD, but in no source file", why)
