"""Puts the compiler wrapper into a workspace's builds, and has them redo what a point changes."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bisector import text
from bisector.compilers import wrapper
from bisector.compilers.ends import End
from bisector.errors import BuildFailed, Untestable, UsageError
from bisector.model import LINK, WHOLE_BUILD, Compiling, Point
from bisector.probe.environment import Environment
from bisector.probe.installs import Installs
from bisector.runtimes.base import Runtime
from bisector.runtimes.host import HostRuntime

SURVEY, GUILTY_LOG = "survey.json", "guilty.log"  # among a probe's logs
_NAMES = {"c": ("cc", "gcc", "clang"), "cxx": ("c++", "g++", "clang++")}
_OF_CMAKES_CHECKS = re.compile(r"/CMakeFiles/(\d|CMakeTmp/|CMakeScratch/)")
_NOT_CALLED = (
    "the build made no object of a checkout's file through $CC or $CXX, or through cc, gcc, "
    'clang, c++, g++ or clang++ on the PATH. Pass them on, as in `make CC="$CC" CXX="$CXX"` or '
    '`cmake -DCMAKE_C_COMPILER="$CC" -DCMAKE_CXX_COMPILER="$CXX"`, and build inside the checkout.'
)

_Install = Callable[[Installs, Point], None]  # installs a point's driver


class Wrapping:
    """Of one workspace. Call `prepare` before each build, and `check` after it."""

    def __init__(self, environment: Environment, root: Path) -> None:
        self._environment, self._root, self._folder = environment, root, root / "compiler"
        self._installs: dict[str | None, Installs] = {}  # by the driver version of an end
        self._plan = Compiling()
        self._paths: dict[str, set[Path]] = {}  # each source file, and what the links have made
        self._due: set[str] = set()
        self._refusal = ""

    def prepare(self, point: Point, runtime: Runtime, install: _Install) -> dict[str, str]:
        """Returns the variables that lead the build to the wrapper."""
        setup, plan, folder = self._environment.setup, point.compiling, runtime.path(self._folder)
        assert setup.compilers and plan
        if not self._folder.exists():
            self._install(sys.executable if isinstance(runtime, HostRuntime) else "python3", folder)
        variables = self._variables(point, runtime, install)

        def described(end: End) -> dict[str, Any]:
            with_its_driver = replace(point, driver=end.driver or point.driver)
            return _described(end, self._variables(with_its_driver, runtime, install), variables)

        good, bad = map(described, setup.compilers)
        facts = {"good": good, "bad": bad, "outlives_guilty": not setup.build_only}
        facts["checkout"] = runtime.path(self._root.resolve() / "src")
        (self._folder / "plan.json").write_text(json.dumps(plan._asdict() | facts))
        (self._folder / "calls.jsonl").write_text("")
        (self._folder / GUILTY_LOG).write_text("")
        self._outdate(plan)
        path = variables.get("PATH", os.defpath)
        return {
            "CC": f"{folder}/bin/cc",
            "CXX": f"{folder}/bin/c++",
            "PATH": f"{folder}/bin{os.pathsep}{path}",
            # In front of the wrapper, they would return the object of another point.
            "CCACHE_DISABLE": "1",
            "SCCACHE_RECACHE": "1",
        }

    def check(self, runtime: Runtime, logs: Path) -> None:
        """That the build has followed the plan."""
        calls = list(map(json.loads, (self._folder / "calls.jsonl").read_text().splitlines()))
        root = runtime.path(self._root.resolve())
        made = {os.path.normpath(Path(c["folder"], c["output"])) for c in calls if "output" in c}
        calls = [call for call in calls if self._is_a_part(call, root)]
        objects = (Path(c["folder"], c["output"]).resolve() for c in calls if "output" in c)
        for file in objects if isinstance(runtime, HostRuntime) else ():
            if file.exists() and not file.is_relative_to(root):
                raise UsageError(
                    f"the build writes {file}, which all points would share. "
                    "Give it a folder inside the checkout, such as `build`."
                )
        for call in calls:
            self._paths.setdefault(call["part"], set()).add(self._on_host(call, root))
        if not self._paths.keys() - {LINK}:
            raise UsageError(_NOT_CALLED)
        if missed := self._due - {call["part"] for call in calls}:
            message = f"the build did not make {min(missed)} with the compiler that it was given"
            raise BuildFailed(message, signature="not made")
        self._refusal = ""
        if any(call.get("is_refused") for call in calls):
            self._refusal = text.explanation(self._folder / GUILTY_LOG) or "It printed nothing."
        if self._plan.guilty:
            shutil.copyfile(self._folder / GUILTY_LOG, logs / GUILTY_LOG)
        if self._plan.surveys:
            (logs / SURVEY).write_text(json.dumps(self._survey(calls, root, made)))

    def require_guilty_part(self) -> None:
        """Apart from `check`, since the build is whole even so, and is kept."""
        if self._refusal:
            raise Untestable(f"{self._plan.guilty} does not compile so:\n{self._refusal}")

    def close(self) -> None:
        for installs in self._installs.values():
            installs.close()

    def _variables(self, point: Point, runtime: Runtime, install: _Install) -> dict[str, str]:
        """Those of a build with this point's driver, which is installed beside the other end's."""
        if point.driver not in self._installs:
            images = {
                self._environment.image_name(replace(point, driver=v)) for v in self._installs
            }
            if images - {self._environment.image_name(point)}:
                raise UsageError("the two versions have an image each, and one build needs both")
            self._installs[point.driver] = Installs(self._environment, self._root)
            install(self._installs[point.driver], point)
        return {**runtime.inherited, **self._installs[point.driver].variables(point, runtime)}

    def _install(self, python: str, folder: str) -> None:
        for name in ("bin", "objects"):
            (self._folder / name).mkdir(parents=True)
        shutil.copy(wrapper.__file__, self._folder)
        for language, names in _NAMES.items():
            command = shlex.join([python, "-IS", f"{folder}/wrapper.py", language])
            for program in (self._folder / "bin" / name for name in names):
                program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
                program.chmod(0o755)

    def _outdate(self, plan: Compiling) -> None:
        """A build system does not notice that the compiler behind the wrapper has changed."""
        parts = {*self._paths, *plan.by_bad, plan.guilty} - {"", WHOLE_BUILD}
        self._due = {part for part in parts if _maker(part, plan) != _maker(part, self._plan)}
        for part in self._due:
            for path in self._paths.get(part, ()):
                if part == LINK:
                    path.unlink(missing_ok=True)
                elif path.exists():
                    path.touch()
        self._plan = plan

    def _is_a_part(self, call: dict[str, Any], root: str) -> bool:
        """The checks with which a build configures itself leave no files, but for CMake's."""
        if not Path(call["path"]).is_relative_to(root) or _OF_CMAKES_CHECKS.search(call["path"]):
            return False
        path = self._on_host(call, root)
        return path.is_file() and path.resolve().is_relative_to(self._root.resolve())

    def _on_host(self, call: dict[str, Any], root: str) -> Path:
        return self._root / Path(call["path"]).relative_to(root)

    def _survey(self, calls: list[dict[str, Any]], root: str, made: set[str]) -> dict[str, Any]:
        def by_hand(call: dict[str, Any]) -> str:
            folder = os.path.relpath(call["folder"], f"{root}/src")
            words = [
                word.replace(f"{root}/src", os.path.relpath(".", folder)) for word in call["words"]
            ]
            command = f"{'$CC' if call['language'] == 'c' else '$CXX'} -c {shlex.join(words)}"
            return command if folder == "." else f"cd {shlex.quote(folder)} && {command}"

        checkout = self._root / "src"
        objects = sorted(str(file.relative_to(checkout)) for file in checkout.rglob("*.o"))
        return {
            "bypassing": [name for name in objects if f"{root}/src/{name}" not in made],
            "version": (self._folder / "version.txt").read_text(errors="replace"),
            "files": len(self._paths.keys() - {LINK}),
            "differing": {call["part"]: by_hand(call) for call in calls if call.get("differs")},
            "links": LINK in self._paths,
        }


def _maker(part: str, plan: Compiling) -> object:
    return plan.flags if plan.guilty in (part, WHOLE_BUILD) else part in plan.by_bad


def _described(end: End, own: Mapping[str, str], usual: Mapping[str, str]) -> dict[str, Any]:
    """For the wrapper's plan. `own` are the variables with the end's driver."""
    if end.driver:
        c, cxx = shlex.split(own.get("CC") or "cc"), shlex.split(own.get("CXX") or "c++")
    else:
        c, cxx = end.for_language(is_cxx=False), end.for_language(is_cxx=True)
    env = {name: value for name, value in own.items() if usual.get(name) != value}
    return {"c": c, "cxx": cxx, "flags": end.flags, "env": env}
