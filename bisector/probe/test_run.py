"""Runs a probe's tests so that one that is missing, crashes or hangs costs no other its result.

Tests share a process where they can, since a runner may be slow to start. Whatever a process leaves
unanswered is run again in smaller groups. Say that a, b and c share a process, which crashes in b.
The crash counts as a failure of b. Then a runs again, since its result was lost with the report,
and c runs in another process. Each such group is smaller than the last, so the retries end.
"""

import glob
import re
import shutil
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from bisector import faults, text
from bisector.errors import Cancelled, Fault
from bisector.model import IMPORT_PREFIX, TIMEOUT, Observation, Outcome
from bisector.probe import apart, memory, reading
from bisector.probe.hooks import HookRunner
from bisector.probe.job import Context, Job
from bisector.probe.outputs import ProbeOutputs
from bisector.probe.watchdog import Watchdog
from bisector.probe.workspace import Workspace
from bisector.recipe import scripts
from bisector.runners import runner_for
from bisector.runners.base import FinishedListing, FinishedProcess, RunnerCall, absent
from bisector.runners.selection import select
from bisector.runtimes.base import Command, Exit, deadline_in

_HANG_OR_CRASH = re.compile(rf"{TIMEOUT}|crash|SIG[A-Z]+")
_LISTING_TIME = 600  # seconds at least; listing a whole suite can take longer than one test

# The results that one process gave, and the groups of tests that must run again.
_ResultsAndRetries = tuple[list[Observation], list[list[str]]]


class TestRun:
    """Runs or lists the tests of one probe, in a built workspace and with one slot's variables."""

    def __init__(
        self,
        workspace: Workspace,
        hooks: HookRunner,
        slot: Mapping[str, str],
        job: Job,
        context: Context,
    ) -> None:
        environment = workspace.environment
        self._settings = environment.setup.recipe.test
        self._runner = runner_for(self._settings, environment.setup.selectors)
        self._runtime = workspace.test_runtime
        self._checkout = workspace.checkout
        self._hooks = hooks
        self._logs = context.logs
        self._cancel = context.cancel
        self._announce = context.announce
        earlier_logs = [*context.logs.glob("test-*.log"), *context.logs.glob("list-*.log")]
        self._log_numbers = count(len(earlier_logs) + 1)
        self._runner.forwarded_variables = [*environment.chosen_variables(workspace.point), *slot]
        self._mix = environment.setup.mix

        variables = workspace.variables()
        slot = {name: environment.expand(variables, value) for name, value in slot.items()}
        self.env = variables | slot
        self._hook_env = environment.host_variables(workspace.point) | slot
        # We open these paths ourselves, so they must be the host's and not the container's.
        on_host = variables | {
            "BISECTOR_TESTS_DIR": str(workspace.root / "tests"),
            "BISECTOR_SCRATCH": str(workspace.root / "scratch"),
        }
        self.workdir = workspace.checkout / environment.expand(on_host, self._settings.workdir)
        if workspace.point.without == "files":
            _make_folders(self.workdir, self._runner.script, workspace.checkout)
        self._collect = [environment.expand(on_host, pattern) for pattern in self._settings.collect]
        self._outputs = None
        if compare := self._settings.compare:
            patterns = [environment.expand(on_host, pattern) for pattern in compare.outputs]
            self._outputs = ProbeOutputs(compare, patterns, self.workdir, workspace, job, context)

    def expand(self, selectors: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """Returns the IDs of the tests that each selector stands for at this point."""
        runner = self._runner
        names = [selector for selector in selectors if not runner.is_query(selector)]
        selected = select(runner, names, self._list(names)) if names else {}
        for selector in selectors:
            needs_own_listing = runner.is_query(selector) or (
                runner.may_be_query(selector) and not selected[selector]
            )
            if needs_own_listing:
                selected[selector] = tuple(self._list([selector]))
        return selected

    def run(self, batch: Sequence[str], alone: Sequence[str]) -> list[Observation]:
        """Runs the tests of `batch` together where possible, and each of `alone` by itself."""
        if not self.workdir.is_dir():
            return absent((*batch, *alone), f"this point has no folder {self._settings.workdir}")
        needs_own_process = self._settings.isolate or self._settings.metric or self._outputs
        if needs_own_process or not self._runner.takes_batches:
            alone = (*batch, *alone)
            batch = ()
        if self._hooks.health_problem(self._hook_env, self._logs, self._cancel):
            self._reset_device()
            self._check_health()

        missing = {t for t in (*batch, *alone) if self._runner.cannot_exist(t, self.workdir)}
        batches = self._runner.batches([test for test in batch if test not in missing])
        groups = [group for each in batches for group in self._split_to_fit(each)]
        groups += ([test] for test in alone if test not in missing)
        observations = absent(sorted(missing)) + self._run_all(groups)
        by_themselves = set(alone)
        if len(batch) == 1:
            by_themselves.update(batch)
        return [replace(o, alone=True) if o.test in by_themselves else o for o in observations]

    def run_apart(self, tests: Sequence[str]) -> list[Observation]:
        """Checks, with few processes, whether tests that failed in a batch fail by themselves."""
        return apart.run_apart(tests, lambda group: self.run(group, ()))

    def run_after(self, earlier: Sequence[str], victim: str) -> list[Observation]:
        """Returns the victim's results from one process that runs the `earlier` tests first.

        An earlier test that keeps the victim from running is left out. If the victim is itself
        among `earlier`, it keeps its place there.
        """
        if not self._runner.takes_batches or not self.workdir.is_dir():
            return [each for each in self.run((), (*earlier, victim)) if each.test == victim]
        self._runner.in_order = True
        tests = [t for t in earlier if not self._runner.cannot_exist(t, self.workdir)]
        why = "it gave no result after the other tests"
        while True:
            order = list(dict.fromkeys([*tests, victim]))
            if len(list(self._split_to_fit(order))) != 1:
                why = f"the {len(tests)} tests before it do not fit on one command line; name fewer"
                break
            results, _ = self._attempt(order)
            if own := [each for each in results if each.test == victim]:
                return [replace(each, alone=True, after_failure=False) for each in own]
            in_the_way = {each.test for each in results if each.outcome is not Outcome.PASS}
            if in_the_way.isdisjoint(tests):
                break
            tests = [test for test in tests if test not in in_the_way]
        return [Observation(victim, Outcome.NO_RESULT, detail=why)]

    def _run_all(self, groups: Sequence[list[str]]) -> list[Observation]:
        """Runs each group in a process, and then any retries, until no test is left."""
        observations = []
        queue = deque(groups)
        while queue:
            results, again = self._attempt(queue.popleft())
            observations += results
            queue += (group for group in again if group)
        return observations

    def _attempt(self, tests: list[str]) -> _ResultsAndRetries:
        """Runs the tests in one process, and compares their outputs if --compare asks for that."""
        with self._outputs.around_process() if self._outputs else nullcontext():
            process, late = self._run_process(tests)
            results, again = self._read(process, late)
            if self._outputs:
                results = [self._outputs.judged(each, process.log) for each in results]
        return results, again

    def _read(self, process: FinishedProcess, late: str | None) -> _ResultsAndRetries:
        """Works out what a finished process says about each test. `late` is one that timed out."""
        tests = list(process.tests)
        if process.exit.status in self._settings.fault_codes:
            self._reset_device()
            output = text.explanation(process.log)
            raise Fault(f"the test command ended with {process.exit.signature}\n{output}".strip())
        results, again = self._reported_or_inferred(process, late)
        self._look_after_machine(process, results)

        if self._runner.in_order and process.seen.is_parallel:
            why = "the order of tests is lost when they run side by side: add -n0 to the command"
            return [Observation(tests[-1], Outcome.NO_RESULT, detail=why)], []
        results = list(reading.with_details(results, process, self._settings))
        if mix := self._mix:
            results = list(map(reading.with_import_error_as_signature, results))
            results = [
                replace(each, symptom=mix.without_flag_words(each.symptom)) for each in results
            ]
        if failure := reading.failure_at_exit(results, process, self._runner):
            results, others = self._blame_exit(process, results, failure)
            again.append(others)
        unsure = self._failures_that_may_match(process, results)
        again += [[test] for test in unsure]
        return [result for result in results if result.test not in unsure], again

    def _reported_or_inferred(
        self, process: FinishedProcess, late: str | None
    ) -> _ResultsAndRetries:
        """Takes the results from the runner's report, or else infers them from how it ended."""
        results = self._runner.results(process)
        if results:
            if self._runner.runs_only_given_tests:
                results = reading.without_tests_cut_short(results)
            done = {result.test for result in results}
            return results, [[test for test in process.tests if test not in done]]
        if process.seen.running:
            return self._blame_running_test(process, late)
        return self._explain_missing_results(process)

    def _failures_that_may_match(
        self, process: FinishedProcess, results: list[Observation]
    ) -> list[str]:
        """Returns the failed tests that must run alone, to tell whether they match --match.

        The pattern may be in output that the batch's report does not assign to any test.
        """
        pattern = self._settings.match
        if len(process.tests) <= 1 or not pattern:
            return []
        unmatched = [r.test for r in results if r.outcome is Outcome.FAIL and not r.matched]
        if unmatched and reading.last_match(pattern, process.log):
            return list(dict.fromkeys(unmatched))
        return []

    def _blame_exit(
        self, process: FinishedProcess, results: list[Observation], failure: Observation
    ) -> tuple[list[Observation], list[str]]:
        """Finds which of the passing tests made their process fail as it exited.

        Returns results, and the tests that must run again without the others.
        """
        outcomes = reading.last_outcomes(results)
        passed = [test for test, outcome in outcomes.items() if outcome is Outcome.PASS]
        settled = [result for result in results if outcomes[result.test] is not Outcome.PASS]
        if self._runner.runs_only_given_tests and len(passed) < len(process.tests):
            return settled, passed
        # Halve the batch, unless the runner fails with no test run: that would blame every test.
        if (
            self._runner.runs_only_given_tests
            and len(passed) > 1
            and not self._fails_without_tests(process)
        ):
            middle = len(passed) // 2
            halves = self._run_all([passed[:middle], passed[middle:]])
            if any(result.outcome is Outcome.FAIL for result in halves):
                return halves, []
            failure = replace(failure, after_failure=True)  # it is flaky, or needs them together
        return settled + [replace(failure, test=test) for test in passed], []

    def _fails_without_tests(self, process: FinishedProcess) -> bool:
        """Whether the runner exits with the same status when it only lists the tests."""
        if not process.exit.status:
            return False
        _, exit = self._run_listing(process.tests)
        return exit is not None and exit.status == process.exit.status

    def _run_process(self, tests: list[str]) -> tuple[FinishedProcess, str | None]:
        """Runs the runner until it ends or is overdue. Also returns the test that timed out."""
        log = self._logs / f"test-{next(self._log_numbers)}.log"
        report = log.with_suffix(".xml")
        followed = report if self._runner.follows_report else log
        watchdog = Watchdog(self._runner, tests, followed)
        call = self._runner.call(tests, self.workdir, self._runtime.path(report))
        if self._settings.metric and self._settings.metric.pattern == "memory":
            call = memory.measured(call, self._runtime.path(memory.peak_file_of(log)))
        if self._outputs:
            call = self._outputs.redirected(call)
        command = self._command(call, log)
        try:
            exit = self._runtime.run(command, watchdog.overdue, self._cancel)
        except Cancelled:
            with suppress(Fault):  # a test that is killed can wedge a device, as one that hangs can
                self._reset_device()
            raise
        if self._outputs:
            self._outputs.add_to_log(log)
            watchdog = Watchdog(self._runner, tests, followed)  # to read the rewritten log afresh
        watchdog.catch_up()
        return FinishedProcess(tests, exit, log, report, watchdog.seen), watchdog.late

    def _blame_running_test(self, process: FinishedProcess, late: str | None) -> _ResultsAndRetries:
        """Counts a process's crash or hang against the test that was running, and no other."""
        running = [late] if late else list(process.seen.running)
        others = [test for test in process.tests if test not in running]
        # The tests that had ended run again too, since their results were lost with the report.
        ended = [test for test in others if test in process.seen.ended]
        again = [ended, [test for test in others if test not in process.seen.ended]]
        if len(running) > 1:  # any of them may be the cause, so run each alone
            return [], [*([test] for test in running), *again]
        output = text.explanation(process.log)
        if process.exit.status == 0:
            why = f"the process exited with 0 before the test ended\n{output}"
            return [Observation(running[0], Outcome.NO_RESULT, detail=why)], again
        if not process.exit.hung_or_crashed and running[0] in process.seen.ended:
            return self._explain_missing_results(process)  # only the report is missing
        failure = Observation(running[0], Outcome.FAIL, process.exit.signature, output)
        another_failed = any(
            kind for test, kind in process.seen.ended.items() if test != running[0]
        )
        return [replace(failure, seconds=process.exit.seconds, after_failure=another_failed)], again

    def _explain_missing_results(self, process: FinishedProcess) -> _ResultsAndRetries:
        """Works out why a process reported no result, where no running test is to blame."""
        tests = list(process.tests)
        exit = process.exit
        output = text.explanation(process.log)

        # One test that does not exist can make a runner refuse the whole batch.
        present = set() if exit.hung_or_crashed else set(self._list(tests))
        missing = [t for t in tests if present.isdisjoint([t, *self._runner.groups(t)])]
        if present and missing:
            others = [test for test in tests if test not in missing]
            return absent(missing, present=present), [others]

        # lit does not say which test it starts, so after a hang any unended test may be the cause.
        unended = [test for test in tests if test not in process.seen.ended]
        if exit.status is None and self._runner.nesting_level and process.seen.ended and unended:
            return [], [list(process.seen.ended), *([test] for test in unended)]

        # The process died between two tests, as in a suite's teardown. Suspect the last to end.
        if exit.hung_or_crashed and process.seen.ended:
            if len(tests) == 1:
                return [Observation(tests[0], Outcome.FAIL, exit.signature, output)], []
            *earlier, last = process.seen.ended
            return [], [earlier, [last], unended]

        # One file that cannot be loaded may have stopped the tests of the other files.
        groups = self._runner.split(tests)
        if len(groups) > 1:
            return [], groups

        # If a runner that announces each test died before the first, it was still importing them.
        announces = bool(self._runner.markers) and not self._runner.nesting_level
        if (
            exit.hung_or_crashed
            and not self._runner.enforces_timeouts
            and (announces or len(tests) == 1)
        ):
            signature = IMPORT_PREFIX + exit.signature if announces else exit.signature
            return [Observation(test, Outcome.FAIL, signature, output) for test in tests], []

        sign = self._runner.absent_sign
        outcome = Outcome.ABSENT if sign and sign in output else Outcome.NO_RESULT
        why = f"the runner gave no result ({exit.signature}):\n{output}"
        return [Observation(test, outcome, detail=why) for test in tests], []

    def _look_after_machine(self, process: FinishedProcess, results: list[Observation]) -> None:
        """Saves a failure's files, and resets the device after a hang or a crash.

        Raises `Fault` if a full disk or a sick machine may have caused the results.
        """
        failures = [result for result in results if result.outcome is Outcome.FAIL]
        if failures or process.exit.hung_or_crashed:
            self._save_collected_files(process.log.with_suffix(""))
        a_test_hung_or_crashed = any(_HANG_OR_CRASH.search(each.signature) for each in failures)
        if process.exit.hung_or_crashed or a_test_hung_or_crashed:
            self._reset_device()
        if any(result.outcome is not Outcome.PASS for result in results):
            faults.raise_if_disk_full(self._checkout)
        self._check_health()

    def _reset_device(self) -> None:
        if self._hooks.can_reset:
            self._announce("resetting the device")
            self._hooks.reset(self._hook_env, self._logs)
            self._announce("testing")

    def _check_health(self) -> None:
        if complaint := self._hooks.health_problem(self._hook_env, self._logs, self._cancel):
            raise Fault(f"the machine is sick: {complaint}")

    def _list(self, selectors: Sequence[str]) -> list[str]:
        """Returns the test IDs that the runner lists for these selectors."""
        listed, _ = self._run_listing(selectors)
        return listed

    def _run_listing(self, selectors: Sequence[str]) -> tuple[list[str], Exit | None]:
        """Returns the listed IDs and the runner's exit, which is None if it cannot list here."""
        log = self._logs / f"list-{next(self._log_numbers)}.log"
        report = log.with_suffix(".xml")
        call = self._runner.list_call(selectors, self.workdir, self._runtime.path(report))
        if call is None or not self.workdir.is_dir():
            return [], None
        allowed = max(_LISTING_TIME, self._settings.startup + self._settings.timeout)
        exit = self._runtime.run(self._command(call, log), deadline_in(allowed), self._cancel)
        return self._runner.listed(FinishedListing(selectors, self.workdir, log, report)), exit

    def _command(self, call: RunnerCall, log: Path) -> Command:
        return Command(call.script, self.workdir, {**self.env, **call.env}, log, call.args)

    def _split_to_fit(self, tests: list[str]) -> Iterator[list[str]]:
        """Splits the tests into groups that each fit on the runner's command line."""
        group: list[str] = []
        length = 0
        for test in tests:
            if group and length + len(test) > self._runner.max_id_characters:
                yield group
                group, length = [], 0
            group.append(test)
            length += len(test) + 1
        if group:
            yield group

    def _save_collected_files(self, target: Path) -> None:
        """Copies the files that match `test.collect` into `target`, among the logs."""
        for base in dict.fromkeys((self._checkout, self.workdir)):
            for pattern in self._collect:
                for name in glob.glob(pattern, root_dir=base, recursive=True):
                    if (base / name).is_file():
                        copy = target / name.lstrip("/").replace("../", "")
                        copy.parent.mkdir(parents=True, exist_ok=True)
                        shutil.copyfile(base / name, copy)


def _make_folders(workdir: Path, script: str, checkout: Path) -> None:
    """Makes the folders that the test command enters, for a control that has no build.

    Otherwise `cd build` would fail, and the test would seem to depend on the files taken away.
    """
    for folder in (workdir, *map(workdir.joinpath, scripts.cd_targets(script))):
        if folder.resolve().is_relative_to(checkout.resolve()) and not folder.exists():
            folder.mkdir(parents=True)
