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

_SEARCHED_BYTES = 1 << 20  # how much of each file is searched for secrets


def write_bundle(search: JournalView, reports: Mapping[str, str], folder: Path) -> list[str]:
    """Writes the bundle of a search into `folder`, and returns the lines to print.

    `reports` has the text of each report by its file name.
    """
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"--bundle {folder}: it must be a new folder, or an empty one")
    contents = BundleContents()
    for name, report in reports.items():
        contents.add(name, f"{report}\n")
    findings = search.conclusion.findings if search.conclusion else ()
    for finding in findings:
        for name in filter(None, (finding.patch, finding.shrunk)):
            contents.copy(name, search.logs / name)
    try:
        _add_inputs(search, [finding.test for finding in findings], contents)
    except (UsageError, OSError) as error:  # the report and the patch are still worth having
        contents.obstacle = f"the search's recipe and files cannot be read now: {error}"
        contents.warnings.append(f"The bundle is incomplete, since {contents.obstacle}")
    script = ShowScript(search, contents)
    contents.add(SCRIPT, script.render(findings), executable=True)
    try:
        contents.write(folder)
    except OSError as error:
        raise UsageError(f"--bundle {folder}: {error.strerror}: {error.filename}") from error

    warnings = dict.fromkeys([*contents.warnings, *script.gaps, *_secret_warnings(contents)])
    lines = [f"Wrote search {search.header.id} ({search.header.title}) to {folder}:"]
    lines += (f"  {text.one_line(name)}" for name in contents.files)
    if script.shows_a_side:
        where = "in a clone of the repository" if contents.needs_clone else "in any folder"
        lines.append(f"To see both sides, run {SCRIPT} {where}.")
    lines += (f"Warning: {redaction.redact(warning)}" for warning in warnings)
    return lines


def _add_inputs(search: JournalView, tests: list[str], contents: BundleContents) -> None:
    """Adds the search's recipe and its files to the bundle.

    The journal has only their digests, so they are read again in the way that the search read them.
    """
    if not (call := search.invocation):
        raise UsageError("the journal does not say how the search was run")
    with chdir(call.folder):
        config = load_config(
            replace(options_of(call), tests_from=()),
            tests,
            Progress(),
            call.span[1],
            needs_tests=False,
            # A search that moves the driver drops this key from its recipe.
            moves_driver="build.prebuilt" not in call.parts,
        )
        with closing(config.sources.clones):
            changed = changed_since(call, search.header.command, config)
            contents.add_inputs(config, list(_shrunk_inputs(search, config)))
    if call.redacted:
        contents.obstacle = f"--{call.redacted[0]} held a secret, which was not stored"
    elif changed:
        contents.warnings.append(
            f"Changed since the search: {', '.join(changed)}. "
            "The bundle has the newer state, so it may not show what the search saw."
        )
    if config.options.ask:
        contents.obstacle = "a person judged the points, so there is no test to run"


def _shrunk_inputs(search: JournalView, config: Config) -> Iterator[OverlayFile]:
    """Yields each smallest input that `shrink` found, as an overlay for the original file."""
    for finding in search.conclusion.findings if search.conclusion else ():
        if finding.shrunk and finding.after and (used := finding.after.point.input):
            is_program = os.access(config.sources.worktree / used.path, os.X_OK)
            yield OverlayFile(used.path, (search.logs / finding.shrunk).read_bytes(), is_program)


def _secret_warnings(contents: BundleContents) -> Iterator[str]:
    """Yields a warning for each file of the bundle that seems to hold a secret.

    The secret stays in the file, since a file with stars in its place would no longer work.
    """
    for name, file in contents.files.items():
        content = file.data[:_SEARCHED_BYTES].decode(errors="replace")
        secrets = redaction.secret_values(redaction.secrets_in(content))
        numbers = [
            str(number)
            for number, line in enumerate(content.split("\n"), 1)
            if any(secret in line for secret in secrets) or redaction.sets_a_possible_secret(line)
        ]
        if numbers:
            noun = "line" if len(numbers) == 1 else "lines"
            lines = f"{noun} {', '.join(text.abridged(numbers, 5))}"
            yield f"{name} seems to hold a secret, on {lines}. Look at it before you send it."
