"""`bisector report --bundle`: a folder with all that someone else needs to see a finding."""

import os
from collections.abc import Iterator, Mapping
from contextlib import chdir, closing
from dataclasses import replace
from pathlib import Path

from bisector import redaction, text
from bisector.commands.bundle.contents import BundleContents
from bisector.commands.bundle.script import SCRIPT, ShowScript
from bisector.config.config import Config
from bisector.config.loading import load_config
from bisector.config.record import changed_since, options_of
from bisector.errors import UsageError
from bisector.progress import Progress
from bisector.sources.overlays import OverlayFile
from bisector.storage.view import JournalView

_FILES_AMONG_LOGS = "patch", "shrunk"  # the fields of a Finding that name one
_SEARCHED_BYTES = 1 << 20  # of each file, for secrets


def write_bundle(search: JournalView, reports: Mapping[str, str], folder: Path) -> list[str]:
    """`reports`: their texts by file name. Returns the lines to print."""
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"--bundle {folder}: it must be a new folder, or an empty one")
    contents = BundleContents()
    for name, report in reports.items():
        contents.add(name, f"{report}\n")
    findings = search.conclusion.findings if search.conclusion else ()
    for finding in findings:
        for name in filter(None, (getattr(finding, field) for field in _FILES_AMONG_LOGS)):
            contents.copy(name, search.logs / name)
    try:
        _take_inputs(search, [finding.test for finding in findings], contents)
    except (UsageError, OSError) as error:  # the report and the patch are still worth having
        contents.obstacle = f"the search's recipe and files cannot be read now: {error}"
        contents.warnings.append(f"The bundle is incomplete, since {contents.obstacle}")
    script = ShowScript(search, contents)
    contents.add(SCRIPT, script.write(findings), executable=True)
    try:
        contents.write(folder)
    except OSError as error:
        raise UsageError(f"--bundle {folder}: {error.strerror}: {error.filename}") from error

    warnings = dict.fromkeys([*contents.warnings, *script.gaps, *_secrets(contents)])
    where = "in a clone of the repository" if contents.needs_clone else "in any folder"
    return [
        f"Wrote search {search.header.id} ({search.header.title}) to {folder}:",
        *(f"  {text.one_line(name)}" for name in contents.files),
        *([f"To see both sides, run {SCRIPT} {where}."] if script.shows_a_side else []),
        *(f"Warning: {redaction.redact(warning)}" for warning in warnings),
    ]


def _take_inputs(search: JournalView, tests: list[str], contents: BundleContents) -> None:
    """The journal has only their digests, so they are read again as the search read them."""
    if not (call := search.call):
        raise UsageError("the journal does not say how the search was run")
    with chdir(call.folder):
        config = load_config(
            replace(options_of(call), tests_from=()),
            tests,
            Progress(),
            call.span[1],
            needs_tests=False,
            moves_driver="build.prebuilt" not in call.parts,  # such searches leave that key out
        )
        with closing(config.sources.clones):
            changed = changed_since(call, search.header.command, config)
            contents.take(config, list(_shrunk_inputs(search, config)))
    if call.redacted:
        contents.obstacle = f"--{call.redacted[0]} held a secret, which was not stored"
    elif changed:
        contents.warnings.append(
            f"Changed since the search: {', '.join(changed)}. "
            "The bundle has the newer state, so it may not show what the search saw."
        )
    if config.options.ask:
        contents.obstacle = "a person judged this search, and no test"


def _shrunk_inputs(search: JournalView, config: Config) -> Iterator[OverlayFile]:
    for finding in search.conclusion.findings if search.conclusion else ():
        if finding.shrunk and finding.after and (used := finding.after.point.input):
            is_program = os.access(config.sources.worktree / used.path, os.X_OK)
            yield OverlayFile(used.path, (search.logs / finding.shrunk).read_bytes(), is_program)


def _secrets(contents: BundleContents) -> Iterator[str]:
    """They are left in, since a file with stars in it would no longer work."""
    for name, file in contents.files.items():
        content = file.data[:_SEARCHED_BYTES].decode(errors="replace")
        secrets = redaction.secret_values(redaction.secrets_in(content))
        numbers = [
            str(number)
            for number, line in enumerate(content.split("\n"), 1)
            if any(secret in line for secret in secrets)
        ]
        if numbers:
            lines = f"line{'s' if numbers[1:] else ''} {', '.join(text.abridged(numbers, 5))}"
            yield f"{name} seems to hold a secret, on {lines}. Look at it before you send it."
