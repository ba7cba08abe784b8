"""Runs tests so that one that is missing, crashes or hangs costs no other its result."""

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
from bisector.runners.base import Finished, ListingCall, RunnerCall, absent
from bisector.runners.selection import select
from bisector.runtimes.base import Command, Exit, after

_HANG_OR_CRASH = re.compile(rf"{TIMEOUT}|crash|SIG[A-Z]+")
_LISTING_TIME = 600  # at least; collecting a whole suite is not one test


class TestRun:
    """The tests of one probe, in one slot."""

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
        earlier = [*context.logs.glob("test-*.log"), *context.logs.glob("list-*.log")]
        self._numbers = count(len(earlier) + 1)
        self._runner.passed_on = [*environment.chosen_variables(workspace.point), *slot]
        self._mix = environment.setup.mix

        variables = workspace.variables()
        slot = {name: environment.expand(variables, value) for name, value in slot.items()}
        self.env = variables | slot
        self._hook_env = environment.host_variables(workspace.point) | slot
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
        runner = self._runner
        names = [selector for selector in selectors if not runner.is_query(selector)]
        selected = select(runner, names, self._list(names)[0]) if names else {}
        for selector in selectors:
            if runner.is_query(selector) or (
                runner.may_be_query(selector) and not selected[selector]
            ):
                selected[selector] = tuple(self._list([selector])[0])
        return selected

    def run(self, batch: Sequence[str], alone: Sequence[str]) -> list[Observation]:
        if not self.workdir.is_dir():
            return absent((*batch, *alone), f"this point has no folder {self._settings.workdir}")
        needs_own_process = self._settings.isolate or self._settings.metric or self._outputs
        if needs_own_process or not self._runner.takes_batches:
            batch, alone = (), (*batch, *alone)
        if self._hooks.sickness(self._hook_env, self._logs, self._cancel):
            self._reset()
            self._check_health()

        missing = {t for t in (*batch, *alone) if self._runner.cannot_exist(t, self.workdir)}
        batches = self._runner.batches([test for test in batch if test not in missing])
        groups = [group for each in batches for group in self._fitting(each)]
        groups += ([test] for test in alone if test not in missing)
        observations = absent(sorted(missing)) + self._run_all(groups)
        by_themselves = {*alone, *(batch if len(batch) == 1 else ())}
        return [replace(o, alone=True) if o.test in by_themselves else o for o in observations]

    def run_apart(self, tests: Sequence[str]) -> list[Observation]:
        return apart.run_apart(tests, lambda group: self.run(group, ()))

    def run_after(self, earlier: Sequence[str], victim: str) -> list[Observation]:
        """Its results from one process that runs the others first, but for any that stop it.

        If the victim is among `earlier`, it keeps its place there.
        """
        if not self._runner.takes_batches or not self.workdir.is_dir():
            return [each for each in self.run((), (*earlier, victim)) if each.test == victim]
        self._runner.in_order = True
        tests = [t for t in earlier if not self._runner.cannot_exist(t, self.workdir)]
        why = "it gave no result after the other tests"
        while len(list(self._fitting(order := list(dict.fromkeys([*tests, victim]))))) == 1:
            results, _ = self._attempt(order)
            if own := [each for each in results if each.test == victim]:
                return [replace(each, alone=True, after_failure=False) for each in own]
            in_the_way = {each.test for each in results if each.outcome is not Outcome.PASS}
            if in_the_way.isdisjoint(tests):
                break
            tests = [test for test in tests if test not in in_the_way]
        else:
            why = f"the {len(tests)} tests before it do not fit on one command line; name fewer"
        return [Observation(victim, Outcome.NO_RESULT, detail=why)]

    def _run_all(self, groups: Sequence[list[str]]) -> list[Observation]:
        observations, queue = [], deque(groups)
        while queue:
            results, again = self._attempt(queue.popleft())
            observations += results
            queue += filter(None, again)
        return observations

    def _attempt(self, tests: list[str]) -> tuple[list[Observation], list[list[str]]]:
        """One process. Returns results, and the groups of tests to run again; each is smaller."""
        with self._outputs.of_one_process() if self._outputs else nullcontext():
            process, late = self._start(tests)
            results, again = self._read(process, late)
            if self._outputs:
                results = [self._outputs.judged(each, process.log) for each in results]
        return results, again

    def _read(
        self, process: Finished, late: str | None
    ) -> tuple[list[Observation], list[list[str]]]:
        tests = list(process.tests)
        if process.exit.status in self._settings.fault_codes:
            self._reset()
            output = text.explanation(process.log)
            raise Fault(f"the test command ended with {process.exit.signature}:\n{output}".strip())
        results = self._runner.results(process)
        again: list[list[str]] = []
        if not results and process.seen.running:
            results, again = self._blame_running_test(process, late)
        elif results:
            if self._runner.selects:
                results = reading.without_the_cut_short(results)
            done = {result.test for result in results}
            again = [[test for test in tests if test not in done]]
        else:
            results, again = self._explain_silence(process)
        self._look_after_machine(process, results)

        if self._runner.in_order and process.seen.side_by_side:
            why = "the order of tests is lost when they run side by side: add -n0 to the command"
            return [Observation(tests[-1], Outcome.NO_RESULT, detail=why)], []
        results = list(reading.in_context(results, process, self._settings))
        if mix := self._mix:
            results = list(map(reading.by_failed_import, results))
            results = [replace(each, symptom=mix.unquoted(each.symptom)) for each in results]
        if failure := reading.failure_at_exit(results, process, self._runner):
            results, others = self._blame_exit(process, results, failure)
            again.append(others)
        if len(tests) > 1 and self._settings.match:
            # The pattern may be in output that the report does not assign to any test.
            unsure = dict.fromkeys(
                r.test for r in results if r.outcome is Outcome.FAIL and not r.matched
            )
            if unsure and reading.last_match(self._settings.match, process.log):
                again += [[test] for test in unsure]
                results = [result for result in results if result.test not in unsure]
        return results, again

    def _blame_exit(
        self, process: Finished, results: list[Observation], failure: Observation
    ) -> tuple[list[Observation], list[str]]:
        """Finds the tests that cause it. Returns results, and tests to run without the others."""
        outcomes = reading.last_outcomes(results)
        passed = [test for test, outcome in outcomes.items() if outcome is Outcome.PASS]
        settled = [result for result in results if outcomes[result.test] is not Outcome.PASS]
        if self._runner.selects and len(passed) < len(process.tests):
            return settled, passed
        # If the runner ends so without running a test, halving would only find them all.
        if self._runner.selects and len(passed) > 1 and not self._ends_alike_unused(process):
            middle = len(passed) // 2
            halves = self._run_all([passed[:middle], passed[middle:]])
            if any(result.outcome is Outcome.FAIL for result in halves):
                return halves, []
            failure = replace(failure, after_failure=True)  # it is flaky, or needs them together
        return settled + [replace(failure, test=test) for test in passed], []

    def _ends_alike_unused(self, process: Finished) -> bool:
        _, exit = self._list(process.tests) if process.exit.status else ([], None)
        return exit is not None and exit.status == process.exit.status

    def _start(self, tests: list[str]) -> tuple[Finished, str | None]:
        log = self._logs / f"test-{next(self._numbers)}.log"
        report = log.with_suffix(".xml")
        followed = report if self._runner.follows_report else log
        watchdog = Watchdog(self._runner, tests, followed)
        call = self._runner.call(tests, self.workdir, self._runtime.path(report))
        if self._settings.metric and self._settings.metric.pattern == "memory":
            call = memory.measured(call, self._runtime.path(memory.peak_file_of(log)))
        command = self._command(self._outputs.redirected(call) if self._outputs else call, log)
        try:
            exit = self._runtime.run(command, watchdog.overdue, self._cancel)
        except Cancelled:
            with suppress(Fault):  # a test that is killed can wedge a device, as one that hangs can
                self._reset()
            raise
        if self._outputs:
            self._outputs.add_to_log(log)
            watchdog = Watchdog(self._runner, tests, followed)
        watchdog.catch_up()
        return Finished(tests, exit, log, report, watchdog.seen), watchdog.late

    def _blame_running_test(
        self, process: Finished, late: str | None
    ) -> tuple[list[Observation], list[list[str]]]:
        """The process died or hung. That counts only against the test that was running."""
        running = [late] if late else list(process.seen.running)
        others = [test for test in process.tests if test not in running]
        # The results of those that had ended were lost with the report.
        ended = [test for test in others if test in process.seen.ended]
        again = [ended, [test for test in others if test not in process.seen.ended]]
        if len(running) > 1:
            return [], [*([test] for test in running), *again]
        output = text.explanation(process.log)
        if process.exit.status == 0:
            why = f"the process exited with 0 before the test ended\n{output}"
            return [Observation(running[0], Outcome.NO_RESULT, detail=why)], again
        if not process.exit.hung_or_crashed and running[0] in process.seen.ended:
            return self._explain_silence(process)  # it is the report that is missing
        failure = Observation(running[0], Outcome.FAIL, process.exit.signature, output)
        earlier = any(kind for test, kind in process.seen.ended.items() if test != running[0])
        return [replace(failure, seconds=process.exit.seconds, after_failure=earlier)], again

    def _explain_silence(self, process: Finished) -> tuple[list[Observation], list[list[str]]]:
        """No test ran, whatever the exit status says."""
        tests, exit = list(process.tests), process.exit
        output = text.explanation(process.log)
        present = set() if exit.hung_or_crashed else set(self._list(tests)[0])
        missing = [t for t in tests if present.isdisjoint([t, *self._runner.groups(t)])]
        if present and missing:
            return absent(missing, present=present), [
                [test for test in tests if test not in missing]
            ]
        # lit does not say what it starts, but it says what has ended.
        unended = [test for test in tests if test not in process.seen.ended]
        if exit.status is None and self._runner.level and process.seen.ended and unended:
            return [], [list(process.seen.ended), *([test] for test in unended)]
        if exit.hung_or_crashed and process.seen.ended:  # between tests, as in a suite's teardown
            if len(tests) == 1:
                return [Observation(tests[0], Outcome.FAIL, exit.signature, output)], []
            *earlier, last = process.seen.ended
            return [], [earlier, [last], unended]
        if len(groups := self._runner.split(tests)) > 1:
            return [], groups
        announces = bool(self._runner.markers) and not self._runner.level
        if exit.hung_or_crashed and not self._runner.keeps_time and (announces or len(tests) == 1):
            signature = IMPORT_PREFIX * announces + exit.signature
            return [Observation(test, Outcome.FAIL, signature, output) for test in tests], []
        sign = self._runner.absent_sign
        outcome = Outcome.ABSENT if sign and sign in output else Outcome.NO_RESULT
        why = f"the runner gave no result ({exit.signature}):\n{output}"
        return [Observation(test, outcome, detail=why) for test in tests], []

    def _look_after_machine(self, process: Finished, results: list[Observation]) -> None:
        """Raises a fault where the results are the machine's doing."""
        failures = [result for result in results if result.outcome is Outcome.FAIL]
        if failures or process.exit.hung_or_crashed:
            self._save_collected_files(process.log.with_suffix(""))
        if process.exit.hung_or_crashed or any(
            _HANG_OR_CRASH.search(f.signature) for f in failures
        ):
            self._reset()
        if any(result.outcome is not Outcome.PASS for result in results):
            faults.raise_if_disk_full(self._checkout)
        self._check_health()

    def _reset(self) -> None:
        if self._hooks.can_reset:
            self._announce("resetting the device")
            self._hooks.reset(self._hook_env, self._logs)
            self._announce("testing")

    def _check_health(self) -> None:
        if complaint := self._hooks.sickness(self._hook_env, self._logs, self._cancel):
            raise Fault(f"the machine is sick: {complaint}")

    def _list(self, selectors: Sequence[str]) -> tuple[list[str], Exit | None]:
        log = self._logs / f"list-{next(self._numbers)}.log"
        report = log.with_suffix(".xml")
        call = self._runner.list_call(selectors, self.workdir, self._runtime.path(report))
        if call is None or not self.workdir.is_dir():
            return [], None
        allowed = max(_LISTING_TIME, self._settings.startup + self._settings.timeout)
        exit = self._runtime.run(self._command(call, log), after(allowed), self._cancel)
        return self._runner.listed(ListingCall(selectors, self.workdir, log, report)), exit

    def _command(self, call: RunnerCall, log: Path) -> Command:
        return Command(call.script, self.workdir, {**self.env, **call.env}, log, call.args)

    def _fitting(self, tests: list[str]) -> Iterator[list[str]]:
        """In groups that fit on the runner's command line."""
        group: list[str] = []
        length = 0
        for test in tests:
            if group and length + len(test) > self._runner.argument_room:
                yield group
                group, length = [], 0
            group.append(test)
            length += len(test) + 1
        if group:
            yield group

    def _save_collected_files(self, target: Path) -> None:
        for base in dict.fromkeys((self._checkout, self.workdir)):
            for pattern in self._collect:
                for name in glob.glob(pattern, root_dir=base, recursive=True):
                    if (base / name).is_file():
                        copy = target / name.lstrip("/").replace("../", "")
                        copy.parent.mkdir(parents=True, exist_ok=True)
                        shutil.copyfile(base / name, copy)


def _make_folders(workdir: Path, script: str, checkout: Path) -> None:
    """A control has no build, so `cd build` would fail, and the test would seem to notice."""
    for folder in (workdir, *map(workdir.joinpath, scripts.entered_folders(script))):
        if folder.resolve().is_relative_to(checkout.resolve()) and not folder.exists():
            folder.mkdir(parents=True)
