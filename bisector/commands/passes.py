"""`bisector passes`: which pass of a compiler that runs inside the build or the tests."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from bisector import text
from bisector.axes.passes import PassAxis
from bisector.commands.invocation import Invocation, preview
from bisector.compilers import passes
from bisector.compilers.passes import Pass
from bisector.config.config import Config
from bisector.engine.expansion import expand, with_failures
from bisector.engine.pass_search import first_failing_pass, guilty_pass
from bisector.engine.reference_runs import take_reference
from bisector.engine.result import Result, Tests
from bisector.engine.session import Session
from bisector.engine.smallest_set import passes_at
from bisector.errors import UsageError
from bisector.findings.wording import findings_of
from bisector.model import Finding, Note, NoteKind, Outcome, Point, Preview, Setting
from bisector.probe.job import Job
from bisector.recipe.schema import Passes
from bisector.search.terms import Failure
from bisector.storage.view import JournalView

LOOKS_THE_SAME = (
    "The test first fails after this pass. Undefined behaviour in the program looks the same as a "
    "bug in the pass."
)
_MOST_PASSES_TO_EXPECT = 256


def bisect_passes(
    invocation: Invocation, of: str | None, commit: str | None, driver: str | None
) -> JournalView | Preview:
    config = invocation.configure(commit)
    compiler = _compiler(config, of)
    if config.options.build_only or config.options.ask:
        raise UsageError("passes takes neither --build-only nor --ask")
    point = config.sources.point(config.revision, config.driver(driver))
    title = f"passes of {of or 'the compiler'} at {point.label}"
    if config.options.dry_run:
        return preview(config, title, point, _MOST_PASSES_TO_EXPECT)
    scope, arguments = (config.revision, point.driver, of), ["--of", of] if of else []
    session = invocation.start(config, "passes", title, scope, arguments=arguments)
    search = _PassSearch(session, config, compiler, point)
    tests = with_failures(config, expand(session, config, [point]))
    findings = [search.finding(test, tests[test]) for test in _failing_first(session, point, tests)]
    return session.conclude(findings, finished=not session.spent)


def _failing_first(session: Session, point: Point, tests: Tests) -> list[str]:
    """It takes many runs to rule out that one which passes is flaky."""
    if len(tests) > 1 and not any(session.journal.runs_at(point, test) for test in tests):
        session.probe_all([Job(point, tuple(tests))])

    def has_failed(test: str) -> bool:
        return any(seen.outcome is Outcome.FAIL for _, seen in session.journal.runs_at(point, test))

    return sorted(tests, key=has_failed, reverse=True)


def _compiler(config: Config, of: str | None) -> Passes:
    if of in passes.OF_PASSES:
        return passes.built_in(of)
    if of or not config.recipe.passes:
        choices = ", ".join(passes.OF_PASSES)
        raise UsageError(f"give --of with one of {choices}, or `passes` in the recipe")
    if not config.recipe.passes.variable:
        raise UsageError("passes.variable must name the variable that takes the options")
    return config.recipe.passes


class _PassSearch:
    def __init__(self, session: Session, config: Config, compiler: Passes, whole: Point) -> None:
        self._session, self._config, self._compiler, self._whole = session, config, compiler, whole

    def finding(self, test: str, failure: Failure | None) -> Finding:
        session, compiler = self._session, self._compiler
        compilations = self._listed(test)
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
        if result.answer.change == "fixed":  # the command would run all passes, and so not fail
            finding = replace(finding, reproduce=None)
        if not (guilty := guilty_pass(result)):
            return finding
        number = result.answer.after
        alike = {each[number - 1] for each in compilations if len(each) >= number}
        if compiler.limit and len(alike) > 1:
            return _among(finding, number, alike)
        return replace(
            finding,
            summary=f"first fails after the pass {guilty.name}",
            guilty_pass=guilty.name,
            function=guilty.function,
            workaround=self._workaround(test, result, guilty),
            notes=(*finding.notes, Note(NoteKind.ADVICE, LOOKS_THE_SAME)),
        )

    def _require_one_test(self, test: str) -> None:
        reference = self._session.journal.reference
        if reference and test not in reference.left_out:
            raise UsageError("with --compare, `passes` takes one test at a time")

    def _axis(self, pipeline: Sequence[Pass]) -> PassAxis:
        return PassAxis("passes", self._compiler, pipeline, self._with_options, self._whole)

    def _with_options(self, options: str, variant: str) -> Point:
        settings = (passes.setting(self._compiler, options),)
        return replace(self._whole, settings=settings, variant=variant)

    def _listed(self, test: str) -> list[list[Pass]]:
        """By a run of this test, since a JIT compiles only what the test uses."""
        session, compiler = self._session, self._compiler
        settings = [Setting(*each, "", compiler.in_build) for each in compiler.list_env.items()]
        if compiler.limit:
            settings.append(passes.setting(compiler, passes.limiting(compiler, passes.NO_LIMIT)))
        # Each test gets a point of its own, or another's run would have filled the JIT's cache.
        settings.append(Setting("BISECTOR_LISTED", test))
        if self._config.recipe.test.runner == "pytest":
            settings.append(Setting("PYTEST_ADDOPTS", "--capture=no", " "))
        point = replace(self._whole, settings=tuple(settings), variant="to list its passes")
        if not session.journal.probes_at(point):
            session.probe_all([Job(point, alone=(test,))])
        if not (probes := session.journal.probes_at(point)):
            return []
        if probes[0].problem:
            raise UsageError(f"{self._whole.label} cannot be tested: {probes[0].problem}")
        built = (p for p in session.journal.probes if p.build == probes[0].build and p.build)
        folders = [
            session.journal.logs / probe.logs for probe in (next(built, probes[0]), probes[0])
        ]
        logs = [*folders[0].glob("build.log"), *sorted(folders[1].glob("test-*.log"))]
        lines = map(str.rstrip, chain.from_iterable(map(text.lines_of, logs)))
        if compilations := passes.listed(compiler, lines):
            return compilations
        raise UsageError(
            f"the compiler printed no pass for {test}. Either it does not run in these steps, "
            f"they hide its standard error, or no line matches {compiler.pattern!r}. Their output "
            f"is in {folders[1]}"
        )

    def _workaround(self, test: str, result: Result, guilty: Pass) -> str | None:
        compiler = self._compiler
        candidates = [*passes.workarounds(compiler, [guilty.name])]
        candidates.append(
            passes.limiting(compiler, result.answer.before) or passes.disabling(compiler, [guilty])
        )
        for options in () if self._session.question.metric else candidates:
            point = self._with_options(options, f"with {options}")
            if passes_at(self._session, point, test, result.answer):
                return _assignment(point.settings[0])
        return None


def _among(finding: Finding, number: int, alike: set[Pass]) -> Finding:
    why = (
        f"The compiler runs several times, and each time counts its passes from 1. The test first "
        f"fails after number {number}. In a C or C++ build, `bisector compiler` can tell which."
    )
    names = sorted(
        f"{each.name} on {each.function}" if each.function else each.name for each in alike
    )
    return replace(
        finding,
        verdict="range",
        summary=f"first fails after one of {len(names)} passes",
        culprit=None,
        candidates=tuple(names),
        notes=(*finding.notes, Note(NoteKind.OBSTACLE, why)),
    )


def _assignment(setting: Setting) -> str:
    return f"{setting.name}={shlex.quote(setting.value)}"
