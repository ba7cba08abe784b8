"""Makes a workspace's builds go through the compiler wrapper, for `bisector compiler`.

A point's plan says which *parts* of the build, meaning source files or the link, BAD makes in place
of GOOD. The wrapper in `bisector.compilers.wrapper` follows that plan and logs each call.

A build system does not notice that the compiler behind the wrapper has changed. So if one point has
BAD compile a.c and b.c, and the next only a.c, this module touches b.c before the build. Afterwards
it checks in the wrapper's log that b.c was really compiled again.
"""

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

# Two files among a probe's logs.
SURVEY = "survey.json"  # which objects differ between GOOD and BAD
GUILTY_LOG = "guilty.log"  # what BAD printed as it compiled the guilty file

_COMPILER_NAMES = {"c": ("cc", "gcc", "clang"), "cxx": ("c++", "g++", "clang++")}
_CMAKE_CHECK_FILE = re.compile(r"/CMakeFiles/(\d|CMakeTmp/|CMakeScratch/)")
_NOT_CALLED = (
    "the build made no object of a checkout's file through $CC or $CXX, or through cc, gcc, "
    'clang, c++, g++ or clang++ on the PATH. Pass them on, as in `make CC="$CC" CXX="$CXX"` or '
    '`cmake -DCMAKE_C_COMPILER="$CC" -DCMAKE_CXX_COMPILER="$CXX"`, and build inside the checkout.'
)

InstallDriver = Callable[[Installs, Point], None]  # has the `Installs` install the point's driver
_Call = dict[str, Any]  # one line of the wrapper's log


class Wrapping:
    """Manages one workspace's wrapper. Call `prepare` before each build, and `check` after it."""

    def __init__(self, environment: Environment, root: Path) -> None:
        self._environment = environment
        self._root = root
        self._folder = root / "compiler"
        self._installs: dict[str | None, Installs] = {}  # by the driver version of an end
        self._plan = Compiling()  # that of the latest build
        self._paths: dict[str, set[Path]] = {}  # by part: its source file, or the linked files
        self._outdated: set[str] = set()  # the parts that the build must make again
        self._guilty_error = ""  # BAD's complaint, if it could not compile the guilty file

    def prepare(self, point: Point, runtime: Runtime, install: InstallDriver) -> dict[str, str]:
        """Writes the point's plan, and returns the variables that lead the build to the wrapper."""
        setup = self._environment.setup
        plan = point.compiling
        folder = runtime.path(self._folder)
        assert setup.compilers and plan
        if not self._folder.exists():
            python = sys.executable if isinstance(runtime, HostRuntime) else "python3"
            self._write_wrapper(python, folder)
        variables = self._variables(point, runtime, install)

        def described(end: End) -> dict[str, Any]:
            with_its_driver = replace(point, driver=end.driver or point.driver)
            return _describe_end(end, self._variables(with_its_driver, runtime, install), variables)

        good, bad = map(described, setup.compilers)
        facts = {"good": good, "bad": bad, "outlives_guilty": not setup.build_only}
        facts["checkout"] = runtime.path(self._root.resolve() / "src")
        (self._folder / "plan.json").write_text(json.dumps(plan._asdict() | facts))
        (self._folder / "calls.jsonl").write_text("")
        (self._folder / GUILTY_LOG).write_text("")
        self._mark_outdated(plan)
        path = variables.get("PATH", os.defpath)
        return {
            "CC": f"{folder}/bin/cc",
            "CXX": f"{folder}/bin/c++",
            "PATH": f"{folder}/bin{os.pathsep}{path}",
            # A compiler cache in front of the wrapper would return another point's object.
            "CCACHE_DISABLE": "1",
            "SCCACHE_RECACHE": "1",
        }

    def check(self, runtime: Runtime, logs: Path) -> None:
        """Raises an error unless the build followed the plan, and saves the wrapper's findings."""
        calls = list(map(json.loads, (self._folder / "calls.jsonl").read_text().splitlines()))
        root = runtime.path(self._root.resolve())
        made = {os.path.normpath(Path(c["folder"], c["output"])) for c in calls if "output" in c}
        calls = [call for call in calls if self._is_a_part(call, root)]
        if isinstance(runtime, HostRuntime):
            _refuse_objects_outside(root, calls)
        for call in calls:
            self._paths.setdefault(call["part"], set()).add(self._on_host(call, root))
        if not self._paths.keys() - {LINK}:
            raise UsageError(_NOT_CALLED)
        if missed := self._outdated - {call["part"] for call in calls}:
            message = f"the build did not make {min(missed)} with the compiler that it was given"
            raise BuildFailed(message, signature="not made")
        self._guilty_error = ""
        if any(call.get("is_refused") for call in calls):
            self._guilty_error = (
                text.explanation(self._folder / GUILTY_LOG) or "It printed nothing."
            )
        if self._plan.guilty:
            shutil.copyfile(self._folder / GUILTY_LOG, logs / GUILTY_LOG)
        if self._plan.surveys:
            (logs / SURVEY).write_text(json.dumps(self._survey(calls, root, made)))

    def require_guilty_part_compiled(self) -> None:
        """Raises `Untestable` if BAD could not compile the guilty file with the point's flags.

        This is separate from `check`, since GOOD then compiles the file and the build can be kept.
        """
        if self._guilty_error:
            raise Untestable(
                f"{self._plan.guilty} does not compile with these flags:\n{self._guilty_error}"
            )

    def close(self) -> None:
        for installs in self._installs.values():
            installs.close()

    def _variables(self, point: Point, runtime: Runtime, install: InstallDriver) -> dict[str, str]:
        """Installs the point's driver beside the other end's, and returns its build's variables."""
        if point.driver not in self._installs:
            image_name = self._environment.image_name
            other_images = {image_name(replace(point, driver=other)) for other in self._installs}
            if other_images - {image_name(point)}:
                raise UsageError(
                    "the two versions use different images, but one build needs both compilers. "
                    "Use a single image, and install each version with driver.install."
                )
            self._installs[point.driver] = Installs(self._environment, self._root)
            install(self._installs[point.driver], point)
        return {**runtime.inherited, **self._installs[point.driver].variables(point, runtime)}

    def _write_wrapper(self, python: str, folder: str) -> None:
        """Copies the wrapper in, with a script under each compiler's name that calls it."""
        for name in ("bin", "objects"):
            (self._folder / name).mkdir(parents=True)
        shutil.copy(wrapper.__file__, self._folder)
        for language, names in _COMPILER_NAMES.items():
            command = shlex.join([python, "-IS", f"{folder}/wrapper.py", language])
            for program in (self._folder / "bin" / name for name in names):
                program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
                program.chmod(0o755)

    def _mark_outdated(self, plan: Compiling) -> None:
        """Makes the build system redo each part that this plan makes differently from the last."""
        parts = {*self._paths, *plan.by_bad, plan.guilty} - {"", WHOLE_BUILD}
        self._outdated = {
            part
            for part in parts
            if _how_it_is_made(part, plan) != _how_it_is_made(part, self._plan)
        }
        for part in self._outdated:
            for path in self._paths.get(part, ()):
                if part == LINK:
                    path.unlink(missing_ok=True)
                elif path.exists():
                    path.touch()
        self._plan = plan

    def _is_a_part(self, call: _Call, root: str) -> bool:
        """Whether the call made a real part of the build, and was no check of its configure step.

        Such checks leave no files behind, except for CMake's, which are known by their paths.
        """
        if not Path(call["path"]).is_relative_to(root) or _CMAKE_CHECK_FILE.search(call["path"]):
            return False
        path = self._on_host(call, root)
        return path.is_file() and path.resolve().is_relative_to(self._root.resolve())

    def _on_host(self, call: _Call, root: str) -> Path:
        """Returns the host's path of the call's file. `root` is the workspace's path in steps."""
        return self._root / Path(call["path"]).relative_to(root)

    def _survey(self, calls: list[_Call], root: str, made: set[str]) -> dict[str, Any]:
        """Returns which objects differ between GOOD and BAD, and which bypassed the wrapper.

        `made` has the paths of all the files that the wrapper wrote.
        """

        def by_hand(call: _Call) -> str:
            """Returns the command that repeats this call from the root of any checkout."""
            folder = os.path.relpath(call["folder"], f"{root}/src")
            words = [
                word.replace(f"{root}/src", os.path.relpath(".", folder)) for word in call["words"]
            ]
            compiler = "$CC" if call["language"] == "c" else "$CXX"
            command = f"{compiler} -c {shlex.join(words)}"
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


def _refuse_objects_outside(root: str, calls: list[_Call]) -> None:
    """Raises `UsageError` if the build has left an object file outside the workspace."""
    objects = (Path(call["folder"], call["output"]).resolve() for call in calls if "output" in call)
    for file in objects:
        if file.exists() and not file.is_relative_to(root):
            raise UsageError(
                f"the build writes {file}, which all points would share. "
                "Give it a folder inside the checkout, such as `build`."
            )


def _how_it_is_made(part: str, plan: Compiling) -> object:
    """Returns a value that differs between two plans if they make this part differently."""
    return plan.flags if plan.guilty in (part, WHOLE_BUILD) else part in plan.by_bad


def _describe_end(end: End, own: Mapping[str, str], usual: Mapping[str, str]) -> dict[str, Any]:
    """Returns GOOD's or BAD's entry in the wrapper's plan: its commands, flags and variables.

    `own` are the variables with the end's driver, and `usual` those that the build has anyway.
    """
    if end.driver:
        c = shlex.split(own.get("CC") or "cc")
        cxx = shlex.split(own.get("CXX") or "c++")
    else:
        c = end.for_language(is_cxx=False)
        cxx = end.for_language(is_cxx=True)
    env = {name: value for name, value in own.items() if usual.get(name) != value}
    return {"c": c, "cxx": cxx, "flags": end.flags, "env": env}
