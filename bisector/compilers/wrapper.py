"""Stands in for the C and C++ compilers in a build, and lets GOOD or BAD make each part of it.

The first argument is the language, and the rest are the compiler's. `plan.json`, beside this file,
says which compiler makes which source file and the link. Each object is stored under its command
and its preprocessed text, so going back to a compiler costs no compilation. The Python may be an
image's: 3.8 or later, with no bisector.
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
LINK, WHOLE_BUILD = "link", "*"
SOURCES = ".c", ".cc", ".cpp", ".cxx", ".c++", ".C"
MAKES_NO_OBJECT = {"-E", "-M", "-MM", "-S", "-fsyntax-only"}
TAKES_A_VALUE = {
    *("-o", "-I", "-D", "-U", "-L", "-l", "-x", "-B", "-T", "-u", "-z", "-MF", "-MT", "-MQ"),
    *("-include", "-imacros", "-isystem", "-iquote", "-idirafter", "-isysroot", "--sysroot"),
    *("-Xlinker", "-Xclang", "-Xassembler", "-Xpreprocessor", "-mllvm", "-target", "--param"),
}
# A call that we split, or give more flags, must not fail under -Werror. GCC ignores this.
LENIENT = "-Wno-unused-command-line-argument"


class CompilerCall:
    """What the build has asked for."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.inputs: list[str] = []
        self.options: list[str] = []  # without -c and -o
        self.output = ""
        rest = iter(with_response_files(words))
        for word in rest:
            if word.startswith("-o") and not word.startswith("-objc"):
                self.output = word[2:] or next(rest, "")
            elif word in TAKES_A_VALUE:
                self.options += [word, next(rest, "")]
            elif word != "-c":
                (self.options if word.startswith("-") else self.inputs).append(word)
        self.sources = [each for each in self.inputs if each.endswith(SOURCES)]
        self.links = "-c" not in with_response_files(words)

    @property
    def is_a_part(self) -> bool:
        """Anything else is a question, or makes something that we do not swap."""
        if MAKES_NO_OBJECT.intersection(self.options) or self.output.startswith(("/dev/", "-")):
            return False
        if self.links:
            return bool(self.inputs) and "-x" not in self.options
        return bool(self.sources) and self.sources == self.inputs


def with_response_files(words: list[str]) -> list[str]:
    result = []
    for word in words:
        if word.startswith("@") and os.path.isfile(word[1:]):
            with open(word[1:]) as file:
                result += shlex.split(file.read())
        else:
            result.append(word)
    return result


class CompilerCommand:
    """One end, with the flags that come after the build's own."""

    def __init__(self, end: dict[str, Any], language: str, flags: list[str] | None = None) -> None:
        self.program: list[str] = end[language]
        self.flags: list[str] = end["flags"] if flags is None else flags
        self.env = {**os.environ, **end["env"]}
        folders = self.env.get("PATH", "").split(os.pathsep)
        self.env["PATH"] = os.pathsep.join(each for each in folders if each != f"{HERE}/bin")
        if not shutil.which(self.program[0], path=self.env["PATH"]):
            sys.exit(f"error: there is no compiler {self.program[0]} on the PATH")

    def run(self, words: list[str], **streams: Any) -> int:
        return subprocess.call([*self.program, *words, *self.flags], env=self.env, **streams)

    def compile(self, words: list[str], output: str, **streams: Any) -> int:
        """Or take the object from the store."""
        if self.run([*words, "-E", "-o", output, LENIENT], stderr=subprocess.DEVNULL):
            return self.run([*words, "-c", "-o", output], **streams)
        command = [self.program, self.flags, self.env["PATH"], os.getcwd(), words, output]
        stored = os.path.join(HERE, "objects", digest(repr(command).encode() + read(output)))
        os.unlink(output)
        if os.path.exists(stored):
            shutil.copyfile(stored, output)
        elif status := self.run([*words, "-c", "-o", output], **streams):
            return status
        else:
            shutil.copyfile(output, f"{stored}.{os.getpid()}")
            os.rename(f"{stored}.{os.getpid()}", stored)
        return 0


class Wrapper:
    def __init__(self, plan: dict[str, Any], language: str) -> None:
        self.plan, self.language = plan, language

    def compiler_for(self, part: str) -> CompilerCommand:
        plan = self.plan
        if plan["guilty"] in (part, WHOLE_BUILD):
            return CompilerCommand(plan["bad"], self.language, plan["flags"])
        return CompilerCommand(plan["bad" if part in plan["by_bad"] else "good"], self.language)

    def answer(self, call: CompilerCall) -> int:
        if not call.is_a_part:
            record(part="", path="", folder=os.getcwd(), output=call.output)
            return self.compiler_for(WHOLE_BUILD).run(call.words)
        objects = {}
        for source in call.sources:
            output = call.output or os.path.splitext(os.path.basename(source))[0] + ".o"
            options = call.options
            if call.links:
                name = digest(repr([os.getcwd(), call.words, source]).encode())
                output, options = os.path.join(HERE, "objects", f"{name}.o"), [*options, LENIENT]
            if status := self.compile(source, options, output):
                return status
            objects[source] = output
        if not call.links:
            return 0
        record(part=LINK, path=os.path.abspath(call.output or "a.out"))
        words = with_response_files(call.words) if objects else call.words
        return self.compiler_for(LINK).run([*(objects.get(w, w) for w in words), LENIENT])

    def compile(self, source: str, options: list[str], output: str) -> int:
        path, words = os.path.realpath(source), [*options, source]
        part = os.path.relpath(path, self.plan["checkout"])
        if part == self.plan["guilty"] and self.plan["outlives_guilty"]:
            is_made = self.compile_guilty(part, words, output)
            record(part=part, path=path, is_refused=not is_made)
            # With GOOD's object the build stays whole, and serves the next probe.
            return 0 if is_made else self.compiler_for("").compile(words, output)
        by_bad = self.survey(words, output) if self.plan["surveys"] else None
        status = self.compiler_for(part).compile(words, output)
        differs = self.plan["surveys"] and not status and by_bad != read(output)
        words = [word for word in words if word != LENIENT]
        command = {"language": self.language, "words": words, "folder": os.getcwd()}
        record(part=part, path=path, output=output, differs=differs, **command)
        return status

    def compile_guilty(self, part: str, words: list[str], output: str) -> bool:
        """What it prints goes to a file, since a parallel build would tear the lines."""
        with open(os.path.join(HERE, "guilty.log"), "w") as log:
            return not self.compiler_for(part).run([*words, "-c", "-o", output], stderr=log)

    def survey(self, words: list[str], output: str) -> bytes | None:
        """BAD's object, made in the very place of GOOD's, so that only the code can differ."""
        bad = CompilerCommand(self.plan["bad"], self.language)
        if not os.path.exists(version := os.path.join(HERE, "version.txt")):
            with open(version, "w") as file:
                bad.run(["--version"], stdout=file)
        return None if bad.compile(words, output, stderr=subprocess.DEVNULL) else read(output)


def record(**facts: Any) -> None:
    """In one write, since other calls append to the same file."""
    with open(os.path.join(HERE, "calls.jsonl"), "ab", buffering=0) as file:
        file.write(json.dumps(facts).encode() + b"\n")


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


if __name__ == "__main__":
    wrapper = Wrapper(json.loads(read(os.path.join(HERE, "plan.json"))), sys.argv[1])
    sys.exit(1 if wrapper.answer(CompilerCall(sys.argv[2:])) else 0)
