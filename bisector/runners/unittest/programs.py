"""Which files hold tests, and the command line that runs one of them."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from bisector.runners.python_ids import file_of, is_test_file
from bisector.runners.selection import is_pattern

_ARGUMENTS = re.compile(r' *"?\$(@|\{@\})"?')
_PROGRAM = re.compile(r"""(?<!\S)(-m +[\w.]*test\w*|[^\s=]+\.py["']?)(?![^\s;)])""")
_ONLY_OPTIONS = re.compile(r"(\s+(-[a-jl-z]+|--\w+|--durations[ =]\d+))*\s*($|[;&|#>)]|2>)")
_MAIN_BLOCK = re.compile(r"""(?m)^if +__name__ *== *["']__main__""")
_USES_UNITTEST = re.compile(r"unittest|absltest|TestCase|(?m:^class \w+\(.*Test)")


@dataclass(frozen=True)
class Program:
    """A command, cut where the recorder goes: between the interpreter and what that runs."""

    interpreter: str
    named: str  # the script, or unittest with a choice of tests, if the command has its own
    options: str
    rest: str  # from where the command says "$@"
    is_module: bool  # the command says `-m unittest`
    is_default: bool

    @classmethod
    def of(cls, script: str, is_default: bool) -> "Program":
        script = re.sub(r"""(\s+#[^'"\n]*)+$""", "", script)
        arguments = _ARGUMENTS.search(script)
        end = arguments.start() if arguments else len(script)
        head, tail = script[:end], script[arguments.end() :] if arguments else ""
        # Earlier commands may run other scripts. The tests' is the one that takes the arguments.
        start = max((each.end() for each in re.finditer(r"&&|;|(?<!\\)\n", head)), default=0)
        if not (found := _PROGRAM.search(head, start)):
            return cls(head, "", "", tail, False, is_default)
        interpreter, options = head[: found.start()], head[found.end() :]
        if re.fullmatch(r"\s*(\w+=\S*\s+)*", interpreter[start:]):  # ./test_x.py
            interpreter += "python3"
        is_module = found[0].split() == ["-m", "unittest"]
        named = "" if is_module and _ONLY_OPTIONS.match(options + tail) else found[0]
        return cls(interpreter.rstrip(), named, options.strip(), tail, is_module, is_default)

    def script(self, *first: str, last: str = "") -> str:
        """With words before and after the command's own options."""
        words = [self.interpreter, *first, self.options, last]
        return " ".join(filter(None, words)) + self.rest

    def words(self, file: str, workdir: Path) -> list[str]:
        """What the interpreter is given to run the file, unless the command names that itself."""
        if self.named:
            return []
        path = PurePosixPath(file)
        top = next((up for up in path.parents if not (workdir / up / "__init__.py").exists()), None)
        has_main = bool(_MAIN_BLOCK.search(_source(workdir / file)))
        if self.is_default and has_main and top != path.parent:  # its imports may be relative
            return ["-m", ".".join(path.with_suffix("").parts)]
        if has_main and (self.is_default or not self.is_module):
            return [file if file[0] != "-" else f"./{file}"]
        choice = ["-s", str(path.parent), "-p", path.name]
        return ["-m", "unittest", "discover", *choice, *(["-t", str(top)] if top else [])]

    def by_hand(self, test: str, workdir: Path) -> str:
        file, *scopes = test.split("::", 2)
        words, name = self.words(file, workdir), ".".join(scopes)
        imports = "PYTHONPATH=.:$PYTHONPATH " if self.is_default and words[0] != "-m" else ""
        pattern = f"*.{name.replace('[', '[[]')}" + ("" if len(scopes) > 1 else ".*")
        if not scopes:
            choice = []
        elif "unittest" in [*words, *self.named.split()]:
            choice = ["-k", pattern]
        elif "." in scopes[-1]:  # absl makes such names, cannot load them, and takes -k after --
            choice = ["--", "-k", pattern]
        else:
            choice = [name]
        return imports + self.script(self.named, shlex.join(words), last=shlex.join(choice))


def files_for(selectors: Sequence[str], workdir: Path) -> list[str]:
    """Those worth listing. Each costs a process, which may take seconds to import a framework."""
    files, bare = [], []
    for selector in selectors:
        if (workdir / (path := file_of(selector))).is_file():
            files.append(path)
        elif is_pattern(path) or (workdir / path).is_dir():
            folder = "." if is_pattern(path) else path
            files += (file for file, _ in _sources(workdir, folder) if is_test_file(file))
        elif not path.endswith(".py"):
            bare.append(path)
    if bare:
        files += _defining(bare, workdir)
    return list(dict.fromkeys(files))


def _defining(names: Sequence[str], workdir: Path) -> Iterator[str]:
    """Generated classes and cases add to the name that is in the source: TestOpsCUDA, test_add0."""
    definitions = [
        (defined, file)
        for file, source in _sources(workdir, ".")
        for defined in re.findall(r"(?m)^\s*(?:class|def) (\w+)", source)
    ]
    for name in names:
        starts = [(defined, file) for defined, file in definitions if name.startswith(defined)]
        longest = max((len(defined) for defined, _ in starts), default=0)
        yield from (file for defined, file in starts if len(defined) == longest)


def _sources(workdir: Path, folder: str) -> Iterator[tuple[str, str]]:
    for parent, folders, names in os.walk(workdir / folder):
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f != "site-packages")
        for file in (Path(parent, name) for name in sorted(names) if name.endswith(".py")):
            if _USES_UNITTEST.search(source := _source(file)):
                yield os.path.relpath(file, workdir), source


def _source(file: Path) -> str:
    return file.read_text(errors="replace") if file.is_file() else ""
