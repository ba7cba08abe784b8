"""`bisector passes`: finds the guilty pass of a compiler that runs inside the build or the tests.

One run of the test makes the compiler list its passes, say parse, fuse, tile and emit. Each point
of the search then runs only the first few, by a variable that turns the others off. If the test
passes with parse and fuse, and fails once tile is added, tile is the culprit. Last, options that
turn tile off are tried as a workaround.
"""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bisector import text
from bisector.axes.passes import PassAxis
from bisector.commands.common import as_range, probe_once
from bisector.commands.invocation import Invocation, preview
from bisector.compilers import passes
from bisector.compilers.passes import Pass
from bisector.conclusions import Finding, Note, NoteKind, Preview
from bisector.config.config import Config
from bisector.engine.expansion import expand, with_failures
from bisector.engine.pass_search import first_failing_pass, guilty_pass
from bisector.engine.reference_runs import take_reference
from bisector.engine.result import Result, Tests
from bisector.engine.session import Session
from bisector.engine.smallest_set import passes_at
from bisector.errors import UsageError
from bisector.findings.wording import findings_of
from bisector.model import Outcome, Point, Probe, Setting
from bisector.probe.job import Job
from bisector.recipe.schema import Passes
from bisector.search.terms import Failure
from bisector.storage.view import JournalView

UNDEFINED_BEHAVIOUR_CAVEAT = (
    "The test first fails after this pass. Undefined behaviour in the program looks the same as a "
    "bug in the pass."
)
_PASSES_TO_EXPECT = 256  # a guess for --dry-run, which does not list them


def bisect_passes(
    invocation: Invocation, of: str | None, commit: str | None, driver: str | None
) -> JournalView | Preview:
    """Searches the passes of the built-in compiler that `of` names, or else of the recipe's."""
    config = invocation.configure(commit)
    compiler = _choose_compiler(config, of)
    if config.options.build_only or config.options.ask:
        raise UsageError("`passes` takes neither --build-only nor --ask")
    point = config.sources.point(config.revision, config.driver(driver))
    title = point.in_title(f"passes of {of or 'the compiler'}")
    if config.options.dry_run:
        return preview(config, title, point, _PASSES_TO_EXPECT)

    scope = config.revision, point.driver, of
    arguments = ["--of", of] if of else []
    session = invocation.start(config, "passes", title, scope, arguments=arguments)
    search = _PassSearch(session, config, compiler, point)
    tests = with_failures(config, expand(session, config, [point]))
    findings = [search.finding(test, tests[test]) for test in _failing_first(session, point, tests)]
    return session.conclude(findings, finished=not session.stopped_by)


def _failing_first(session: Session, point: Point, tests: Tests) -> list[str]:
    """Returns the tests with those that fail first.

    A test that passes takes many runs to rule out a flaky failure, which could use up the budget.
    """
    if len(tests) > 1 and not any(session.journal.runs_at(point, test) for test in tests):
        session.probe_all([Job(point, tuple(tests))])

    def has_failed(test: str) -> bool:
        return any(seen.outcome is Outcome.FAIL for _, seen in session.journal.runs_at(point, test))

    return sorted(tests, key=has_failed, reverse=True)


def _choose_compiler(config: Config, of: str | None) -> Passes:
    if of in passes.CHOICES_FOR_OF:
        return passes.built_in(of)
    if of or not config.recipe.passes:
        choices = ", ".join(passes.CHOICES_FOR_OF)
        raise UsageError(f"give --of with one of {choices}, or `passes` in the recipe")
    if not config.recipe.passes.variable:
        raise UsageError("passes.variable must name the variable that takes the options")
    return config.recipe.passes


class _PassSearch:
    """Searches one compiler's passes, for one test at a time."""

    def __init__(
        self, session: Session, config: Config, compiler: Passes, all_passes: Point
    ) -> None:
        self._session = session
        self._config = config
        self._compiler = compiler
        self._all_passes = all_passes  # the point at which no pass is turned off

    def finding(self, test: str, failure: Failure | None) -> Finding:
        """Finds the pass after which the test first fails, and a workaround."""
        session, compiler = self._session, self._compiler
        compilations = self._list_passes(test)
        if not compilations:
            summary = "undecided: the budget ran out before the passes were listed"
            return Finding(test, "undecided", "passes", summary)
        pipeline = max(compilations, key=len)
        if self._config.recipe.test.compare:
            self._require_one_test(test)
            take_reference(session, self._axis(pipeline).points[0], [test])
        result = first_failing_pass(
            session, self._axis, pipeline, test, failure, by_name=not compiler.limit
        )
        (finding,) = findings_of(self._config, session.journal, {test: result})
        if result.answer.change == "fixed":  # `bisector run` runs all passes, so it would not fail
            finding = replace(finding, reproduce=None)
        guilty = guilty_pass(result)
        if not guilty:
            return finding
        number = result.answer.after
        same_number = {each[number - 1] for each in compilations if len(each) >= number}
        if compiler.limit and len(same_number) > 1:
            return _one_of_several(finding, number, same_number)
        return replace(
            finding,
            summary=f"first fails after the pass {guilty.name}",
            guilty_pass=guilty.name,
            function=guilty.function,
            workaround=self._workaround(test, result, guilty),
            notes=(*finding.notes, Note(NoteKind.ADVICE, UNDEFINED_BEHAVIOUR_CAVEAT)),
        )

    def _require_one_test(self, test: str) -> None:
        reference = self._session.journal.reference
        if reference and test not in reference.left_out:
            raise UsageError("with --compare, `passes` takes one test at a time")

    def _axis(self, pipeline: Sequence[Pass]) -> PassAxis:
        return PassAxis("passes", self._compiler, pipeline, self._with_options, self._all_passes)

    def _with_options(self, options: str, variant: str) -> Point:
        settings = (passes.setting(self._compiler, options),)
        return replace(self._all_passes, settings=settings, variant=variant)

    def _list_passes(self, test: str) -> list[list[Pass]]:
        """Runs the test to list the passes of each compilation. Empty if the budget is spent.

        Each test needs a run of its own, since a JIT compiles only what the test uses.
        """
        probe = probe_once(self._session, Job(self._listing_point(test), alone=(test,)))
        if not probe:
            return []
        if probe.problem:
            raise UsageError(f"{self._all_passes.label} cannot be tested: {probe.problem}")
        if compilations := passes.listed(self._compiler, self._output_of(probe)):
            return compilations
        raise UsageError(
            f"the compiler printed no pass for {test}. Either it does not run in the build or the "
            f"test, they hide its standard error, or no line matches {self._compiler.pattern!r}. "
            f"Their output is in {self._session.journal.logs / probe.logs}"
        )

    def _listing_point(self, test: str) -> Point:
        """Returns the point at which the compiler runs all of its passes, and prints them."""
        compiler = self._compiler
        settings = [
            Setting(name, value, for_build=compiler.in_build)
            for name, value in compiler.list_env.items()
        ]
        if compiler.limit:
            settings.append(passes.setting(compiler, passes.limiting(compiler, passes.NO_LIMIT)))
        # Each test gets a point of its own, or another's run would have filled the JIT's cache.
        settings.append(Setting("BISECTOR_LISTED", test))
        if self._config.recipe.test.runner == "pytest":
            settings.append(Setting("PYTEST_ADDOPTS", "--capture=no", " "))
        return replace(self._all_passes, settings=tuple(settings), variant="with its passes listed")

    def _output_of(self, probe: Probe) -> Iterator[str]:
        """Returns the lines that the probe's build and tests printed."""
        journal = self._session.journal
        builder = probe
        if probe.build:  # if the build is shared, its log lies with the probe that made it
            builder = next(each for each in journal.probes if each.build == probe.build)
        logs = [
            *(journal.logs / builder.logs).glob("build.log"),
            *sorted((journal.logs / probe.logs).glob("test-*.log")),
        ]
        return (line.rstrip() for log in logs for line in text.lines_of(log))

    def _workaround(self, test: str, result: Result, guilty: Pass) -> str | None:
        """Returns an assignment to the compiler's variable with which the test passes."""
        if self._session.question.metric:
            return None
        compiler = self._compiler
        if compiler.limit:
            last_resort = passes.limiting(compiler, result.answer.before)
        else:
            last_resort = passes.disabling(compiler, [guilty])
        for options in [*passes.workarounds(compiler, [guilty.name]), last_resort]:
            point = self._with_options(options, f"with {options}")
            if passes_at(self._session, point, test, result.answer):
                (setting,) = point.settings
                return f"{setting.name}={shlex.quote(setting.value)}"
        return None


def _one_of_several(finding: Finding, number: int, candidates: set[Pass]) -> Finding:
    """Turns the finding into a range of the passes that share the guilty number."""
    why = (
        "The compiler runs several times, and counts its passes from 1 each time. The test first "
        f"fails after pass number {number}. In a C or C++ build, `bisector compiler` can tell "
        "which of them is to blame."
    )
    names = sorted(
        f"{each.name} on {each.function}" if each.function else each.name for each in candidates
    )
    return as_range(finding, f"first fails after one of {len(names)} passes", why, names)
