"""`bisector compiler`: from two compilers to the source file, and on to what is inside it.

The first build compiles each file with both, which shows the objects that differ. Those files and
the link are a set of changes, and each probe of it only links again. The likely answers are taken
as they are until the smallest one is known. Clean builds of its two sides then prove them all.
"""

import json
import os
from contextlib import AbstractContextManager
from dataclasses import replace

from bisector import redaction, text
from bisector.axes.sets import Changes, SetAxis
from bisector.catalogues.versions import known_as
from bisector.commands.guilty_part import GuiltyPart, Survey
from bisector.commands.invocation import Invocation, preview
from bisector.compilers.ends import End
from bisector.config.config import Config
from bisector.engine.expansion import expand, with_failures
from bisector.engine.reference_runs import take_reference
from bisector.engine.result import Result
from bisector.engine.session import Session
from bisector.engine.smallest_set import smallest_sets
from bisector.engine.trace import trace
from bisector.errors import UsageError
from bisector.findings.wording import findings_of
from bisector.model import LINK, WHOLE_BUILD, Compiling, Finding, Note, NoteKind, Point, Preview
from bisector.probe.job import Job
from bisector.probe.wrapping import SURVEY
from bisector.storage.view import JournalView

_FULL_BUILDS = 3  # the first, which compiles twice, and the workaround's; the proof's come on top


def bisect_compilers(
    invocation: Invocation, good: str, bad: str, commit: str | None, driver: str | None
) -> JournalView | Preview:
    config = invocation.configure(commit, moves_driver=True)
    if not config.recipe.build.run:
        raise UsageError("`compiler` needs a build command: give --build, or build.run")
    if config.options.ask:
        raise UsageError("`compiler` does not take --ask")
    ends = ends_of(config, good, bad)
    config = replace(config, compilers=ends)
    base = config.sources.point(config.revision, ends[1].driver or config.driver(driver))
    title = f"compiler {good} to {bad}"
    if config.options.dry_run:
        return preview(config, title, base, 2, _FULL_BUILDS)

    scope = config.revision, base.driver, ends
    session = invocation.start(config, "compiler", title, scope, arguments=(good, bad))
    first = replace(base, compiling=Compiling(surveys=True), variant="by GOOD")
    tests = with_failures(config, expand(session, config, [first]))
    if not (survey := _survey(session, first)):
        return session.conclude((), finished=False)
    if config.recipe.test.compare:
        take_reference(session, first, tests)
    search = _CompilerSearch(session, config, first, survey)
    reuses = config.recipe.build.incremental is not False
    proves = session.question.proves
    with session.asking(incremental=reuses, confirm_clean=proves, doubts_builds=False):
        with search.unproven():
            likely = smallest_sets(session, search.parts.axis(), tests)
        findings = [search.finding(*each) for each in likely.items()]
    return session.conclude(findings, finished=not session.spent)


def ends_of(config: Config, good: str, bad: str) -> tuple[End, End]:
    ends = _end(config, good), _end(config, bad)
    if ends[0] == ends[1]:
        raise UsageError("GOOD and BAD are the same compiler, with the same flags")
    return ends


def _end(config: Config, typed: str) -> End:
    driver = config.recipe.driver
    if typed[:1].isdigit() or typed in driver.versions:
        if not (driver.install or any(driver.versions.values())):
            raise UsageError(f"{typed} is no compiler command, and the recipe installs no versions")
        return End(driver=known_as(typed, config.versions) if config.versions else typed)
    if redaction.redact(typed) != typed:
        raise UsageError(
            "GOOD and BAD are stored, so give flags with a secret to the build instead"
        )
    try:
        end = End.of_command(typed)
    except ValueError as error:
        raise UsageError(f"{typed}: {error}") from error
    if not end.program:
        raise UsageError(f"{typed!r} names no compiler; write it like 'clang-16 -O2'")
    # The build calls it from other folders.
    program = (os.path.abspath(w) if "/" in w and os.path.exists(w) else w for w in end.program)
    return end._replace(program=tuple(program))


def _survey(session: Session, first: Point) -> Survey | None:
    """None if the budget is spent."""
    journal = session.journal
    if not journal.probes_at(first):
        session.tell("The first build compiles each file with both compilers.")
        session.probe_all([Job(first)])
    for probe in journal.probes_at(first)[:1]:
        if not (file := journal.logs / probe.logs / SURVEY).exists():
            why = probe.problem or "".join(seen.detail for seen in probe.observations)
            raise UsageError(f"the first build failed: {why}")
        survey = Survey(**json.loads(file.read_text()))
        session.tell(f"{len(survey.differing)} of {text.count(survey.files, 'object')} differ.")
        return survey
    return None


class _CompilerSearch:
    def __init__(self, session: Session, config: Config, first: Point, survey: Survey) -> None:
        self._session, self._config, self._first, self._survey = session, config, first, survey
        # The link comes first, since BAD's objects may need BAD's libraries, as with -fopenmp.
        items = [*([LINK] if survey.links else []), *sorted(survey.differing)]
        self.parts = Changes("compiler", first, items or [WHOLE_BUILD], point_with=self._by_bad)

    def unproven(self) -> AbstractContextManager[None]:
        return self._session.asking(proves=False, second_build=False, confirm_clean=False)

    def finding(self, test: str, likely: Result) -> Finding:
        session, config, answer = self._session, self._config, likely.answer
        if (answer.verdict, answer.behaviour) == ("no_change", "pass"):
            whole = self._of_whole_builds(test, likely)
            if whole.verdict != "range":
                return whole
            likely = self._proven_parts(test, likely)  # the mixed builds may have been stale
            if likely.answer.verdict == "no_change":
                return whole
        part = self._guilty_part(test, likely)
        with self.unproven():
            if part:
                part.search()
        proven = part and part.proven_pass()
        if not proven:
            proven = self._proven_parts(test, likely)
            if proven.smallest != likely.smallest:  # clean builds have overturned it
                likely, part = proven, self._guilty_part(test, proven)
        (finding,) = findings_of(config, session.journal, {test: proven})
        finding = replace(finding, reproduce=None, needs=likely.needs)
        if not part or finding.verdict != "found":
            return finding
        with self.unproven():
            return part.described(finding)

    def _proven_parts(self, test: str, likely: Result) -> Result:
        return smallest_sets(self._session, self.parts.axis(), {test: likely.answer.failure})[test]

    def _guilty_part(self, test: str, result: Result) -> GuiltyPart | None:
        if not (result.smallest and result.answer.change == "broke"):
            return None
        assert isinstance(result.axis, SetAxis) and self._config.compilers
        (name,) = result.axis.between(result.answer.before, result.answer.after)
        ends = self._config.compilers
        return GuiltyPart(self._session, ends, self._survey, test, name, result, self._first)

    def _by_bad(self, parts: tuple[str, ...]) -> Point:
        if not parts:
            return self._first
        if parts == (WHOLE_BUILD,):
            assert self._config.compilers
            whole = Compiling(guilty=WHOLE_BUILD, flags=self._config.compilers[1].flags)
            return replace(self._first, compiling=whole, variant="by BAD")
        named = parts[0] if len(parts) == 1 else text.count(len(parts), "part")
        return replace(self._first, compiling=Compiling(parts), variant=f"with {named} by BAD")

    def _of_whole_builds(self, test: str, likely: Result) -> Finding:
        """No part makes it fail. In a whole build, BAD also answers the build's own checks."""
        axis = replace(self.parts, items=[WHOLE_BUILD], describe=lambda _: "BAD").axis()
        result = trace(self._session, axis, {test: likely.answer.failure})[test]
        (finding,) = findings_of(self._config, self._session.journal, {test: result})
        if finding.verdict == "no_change" and (others := self._survey.bypassing):
            why = (
                f"These objects were not made through $CC or $CXX: "
                f"{', '.join(text.abridged(others, 5))}. Pass those on to all of the build."
            )
            return replace(
                finding,
                verdict="untestable",
                summary="untestable: it passes with BAD, but BAD did not make the whole build",
                notes=(Note(NoteKind.OBSTACLE, why),),
                reproduce=None,
            )
        if finding.verdict != "found":
            return replace(finding, reproduce=None)
        why = (
            "It fails where BAD makes the whole build, and not where it makes just the C and C++ "
            "files and the links. Look at what the build finds out as it configures itself, at "
            "assembly and at precompiled headers."
        )
        return replace(
            finding,
            verdict="range",
            summary="broke with BAD, but in no source file",
            culprit=None,
            notes=(*finding.notes, Note(NoteKind.OBSTACLE, why)),
            reproduce=None,
        )
