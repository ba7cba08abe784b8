"""Stands in for the C and C++ compilers in a build, and lets GOOD or BAD make each part of it.

A part is a source file or the link. Suppose that the build runs `cc main.c fold.c -o app`, and
that `plan.json`, beside this file, gives fold.c to BAD. The wrapper compiles main.c with GOOD and
fold.c with BAD, and links the two objects with GOOD. It records each step in `calls.jsonl`, from
which `probe/wrapping.py` checks that the build followed the plan.

Each object is stored under a digest of its command and its preprocessed text, so switching a file
back to a compiler costs no compilation.

Usage: wrapper.py c|cxx ARGUMENT... This script may run on a container's Python, so it must work
with Python 3.8 and cannot import bisector.
"""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
# These two must match bisector.model.
LINK = "link"
WHOLE_BUILD = "*"
SOURCE_SUFFIXES = ".c", ".cc", ".cpp", ".cxx", ".c++", ".C"
MAKES_NO_OBJECT = {"-E", "-M", "-MM", "-S", "-fsyntax-only"}
TAKES_A_VALUE = {
    *("-o", "-I", "-D", "-U", "-L", "-l", "-x", "-B", "-T", "-u", "-z", "-MF", "-MT", "-MQ"),
    *("-include", "-imacros", "-isystem", "-iquote", "-idirafter", "-isysroot", "--sysroot"),
    *("-Xlinker", "-Xclang", "-Xassembler", "-Xpreprocessor", "-mllvm", "-target", "--param"),
}
# A call that we split or add flags to may have unused arguments, which must not fail it under
# -Werror. GCC ignores this option.
LENIENT = "-Wno-unused-command-line-argument"


class CompilerCall:
    """The arguments with which the build has called the compiler, sorted by their role."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.inputs: list[str] = []
        self.options: list[str] = []  # without -c and -o
        self.output = ""
        rest = iter(expand_response_files(words))
        for word in rest:
            if word.startswith("-o") and not word.startswith("-objc"):
                self.output = word[2:] or next(rest, "")
            elif word in TAKES_A_VALUE:
                self.options += [word, next(rest, "")]
            elif not word.startswith("-"):
                self.inputs.append(word)
            elif word != "-c":
                self.options.append(word)
        self.sources = [each for each in self.inputs if each.endswith(SOURCE_SUFFIXES)]
        self.links = "-c" not in expand_response_files(words)

    @property
    def makes_parts(self) -> bool:
        """Whether the call compiles C or C++ files, or links.

        Other calls only query the compiler, or make something that is not mixed, such as assembly.
        """
        if MAKES_NO_OBJECT.intersection(self.options) or self.output.startswith(("/dev/", "-")):
            return False
        if self.links:
            return bool(self.inputs) and "-x" not in self.options
        return bool(self.sources) and self.sources == self.inputs


def expand_response_files(words: list[str]) -> list[str]:
    """Replaces each @FILE with the arguments in that file."""
    result = []
    for word in words:
        if word.startswith("@") and os.path.isfile(word[1:]):
            with open(word[1:]) as file:
                result += shlex.split(file.read())
        else:
            result.append(word)
    return result


class CompilerCommand:
    """Runs GOOD or BAD. Its flags come after the build's own, so they win."""

    def __init__(self, end: dict[str, Any], language: str, flags: list[str] | None = None) -> None:
        self.program: list[str] = end[language]
        self.flags: list[str] = end["flags"] if flags is None else flags
        self.env = {**os.environ, **end["env"]}
        # Take the wrapper off the PATH, or it would call itself.
        folders = self.env.get("PATH", "").split(os.pathsep)
        self.env["PATH"] = os.pathsep.join(each for each in folders if each != f"{HERE}/bin")
        if not shutil.which(self.program[0], path=self.env["PATH"]):
            sys.exit(f"error: there is no compiler {self.program[0]} on the PATH")

    def run(self, words: list[str], **streams: Any) -> int:
        return subprocess.call([*self.program, *words, *self.flags], env=self.env, **streams)

    def compile(self, words: list[str], output: str, **streams: Any) -> int:
        """Compiles one file, or copies its object from the store. Returns the exit status."""
        if self.run([*words, "-E", "-o", output, LENIENT], stderr=subprocess.DEVNULL) != 0:
            # With no preprocessed text there is no key, so compile without the store.
            return self.run([*words, "-c", "-o", output], **streams)
        command = [self.program, self.flags, self.env["PATH"], os.getcwd(), words, output]
        stored = os.path.join(HERE, "objects", digest(repr(command).encode() + read(output)))
        os.unlink(output)
        if os.path.exists(stored):
            shutil.copyfile(stored, output)
            return 0
        status = self.run([*words, "-c", "-o", output], **streams)
        if status == 0:
            temporary = f"{stored}.{os.getpid()}"  # so that no parallel call reads half an object
            shutil.copyfile(output, temporary)
            os.rename(temporary, stored)
        return status


class Wrapper:
    """Carries out the build's calls, with the compiler that the plan gives to each part."""

    def __init__(self, plan: dict[str, Any], language: str) -> None:
        self.plan = plan
        self.language = language

    def compiler_for(self, part: str) -> CompilerCommand:
        plan = self.plan
        if plan["guilty"] in (part, WHOLE_BUILD):
            return CompilerCommand(plan["bad"], self.language, plan["flags"])
        end = plan["bad"] if part in plan["by_bad"] else plan["good"]
        return CompilerCommand(end, self.language)

    def handle(self, call: CompilerCall) -> int:
        """Splits a call into one compilation for each source and a link. Returns the status."""
        if not call.makes_parts:
            record(part="", path="", folder=os.getcwd(), output=call.output)
            return self.compiler_for(WHOLE_BUILD).run(call.words)
        objects = {}
        for source in call.sources:
            output = call.output or os.path.splitext(os.path.basename(source))[0] + ".o"
            options = call.options
            if call.links:  # the build never sees this object, so it goes into our own folder
                name = digest(repr([os.getcwd(), call.words, source]).encode())
                output = os.path.join(HERE, "objects", f"{name}.o")
                options = [*options, LENIENT]
            if status := self.compile(source, options, output):
                return status
            objects[source] = output
        if not call.links:
            return 0
        record(part=LINK, path=os.path.abspath(call.output or "a.out"))
        words = expand_response_files(call.words) if objects else call.words
        words = [objects.get(word, word) for word in words]
        return self.compiler_for(LINK).run([*words, LENIENT])

    def compile(self, source: str, options: list[str], output: str) -> int:
        """Compiles one source file as the plan says, and records it. Returns the status."""
        path = os.path.realpath(source)
        words = [*options, source]
        part = os.path.relpath(path, self.plan["checkout"])
        if part == self.plan["guilty"] and self.plan["outlives_guilty"]:
            is_made = self.compile_guilty(part, words, output)
            record(part=part, path=path, is_refused=not is_made)
            if is_made:
                return 0
            # Fall back on GOOD's object, so that the build completes and the next probe can use it.
            return self.compiler_for("").compile(words, output)
        bad_object = self.survey(words, output) if self.plan["surveys"] else None
        status = self.compiler_for(part).compile(words, output)
        differs = self.plan["surveys"] and status == 0 and bad_object != read(output)
        words = [word for word in words if word != LENIENT]
        command = {"language": self.language, "words": words, "folder": os.getcwd()}
        record(part=part, path=path, output=output, differs=differs, **command)
        return status

    def compile_guilty(self, part: str, words: list[str], output: str) -> bool:
        """Compiles the file that is being searched, and returns whether that worked.

        The compiler's messages go to a file, since a parallel build would interleave the lines.
        """
        with open(os.path.join(HERE, "guilty.log"), "w") as log:
            return self.compiler_for(part).run([*words, "-c", "-o", output], stderr=log) == 0

    def survey(self, words: list[str], output: str) -> bytes | None:
        """Returns BAD's object for a file, or None if BAD cannot compile it.

        It is written to the same path as GOOD's object, so that only the code can differ.
        """
        bad = CompilerCommand(self.plan["bad"], self.language)
        version = os.path.join(HERE, "version.txt")
        if not os.path.exists(version):
            with open(version, "w") as file:
                bad.run(["--version"], stdout=file)
        status = bad.compile(words, output, stderr=subprocess.DEVNULL)
        return read(output) if status == 0 else None


def record(**facts: Any) -> None:
    """Appends a line to `calls.jsonl`, in a single write since parallel calls append too."""
    with open(os.path.join(HERE, "calls.jsonl"), "ab", buffering=0) as file:
        file.write(json.dumps(facts).encode() + b"\n")


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


if __name__ == "__main__":
    wrapper = Wrapper(json.loads(read(os.path.join(HERE, "plan.json"))), sys.argv[1])
    sys.exit(1 if wrapper.handle(CompilerCall(sys.argv[2:])) else 0)
