"""Runs git commands that contact a remote, with the credentials and proxies of the user's clones.

A CI checkout keeps its token in the clone's own configuration, which bisector's copies of the
repository do not read. So the settings that give access are passed to each such command.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bisector.sources.repository import FORGE_REMOTE, GitError, Repository, git

# The git directory for a command that needs none, such as `git ls-remote`.
NO_REPOSITORY = Path(os.devnull)
# The start of a URL, as opposed to a path: "https://" or "git@github.com:".
REMOTE = re.compile(r"[a-z][a-z0-9+.-]*://|[^/]+:")
ALL_REFS = (
    "+refs/heads/*:refs/heads/*",
    "+refs/tags/*:refs/tags/*",
    "+refs/heads/*:refs/remotes/origin/*",
)

_LIST_CONFIG = ("config", "-z", "--list", "--show-origin")
# The settings that affect how git connects, such as http.proxy or url.<base>.insteadof.
_ACCESS_KEY = re.compile(
    r"(http|credential|protocol|ssh)\..+|url\..+\.insteadof|core\.(sshcommand|askpass|gitproxy)"
)
# Settings such as credential.helper that name no URL. They must be limited to the clone's own host,
# or they would also apply to the hosts of submodules and of LFS files.
_UNSCOPED_KEY = re.compile(r"http\.(extraheader|sslverify)|credential\.\w+")
# Captures "https://" and "example.com" from https://user@example.com/project.
_WEB_REMOTE = re.compile(r"(https?://)(?:[^/]*@)?([^/]+)")


class GitSetting(NamedTuple):
    """One entry of git's configuration."""

    key: str
    value: str
    origin: str = ""  # where git read it, such as "file:.git/config"


def git_with_credentials(
    git_dir: Path,
    clones: Sequence[Repository],
    *args: str,
    extra: Sequence[GitSetting] = (),
    lines: Iterable[str] | None = None,
) -> str:
    """Runs a git command on `git_dir`, with the access settings of `clones` and those in `extra`.

    If several clones set the same key, the first of them wins. `lines` go to standard input.
    """
    folder = git_dir.parent
    # In a checkout, $GIT_DIR is left unset: git-lfs would apply it to a file:// remote as well.
    env = {} if git_dir.name == ".git" else {"GIT_DIR": str(git_dir)}
    # Settings that git reads here anyway are not borrowed, or a header would be sent twice.
    present = set(_parse_config(git(folder, *_LIST_CONFIG, env=env)))
    borrowed: list[GitSetting] = []
    for clone in clones:
        decided = {setting.key for setting in borrowed}
        borrowed += [
            setting for setting in _access_settings(clone, present) if setting.key not in decided
        ]

    # The settings hold secrets. Anyone can read a command line, and git-lfs logs its environment,
    # so they are passed in a file that has no name on disk.
    with tempfile.TemporaryFile() as file:
        file.write(os.fsencode(config_text([*borrowed, *extra])))
        file.flush()
        include = {"include.path": f"/proc/{os.getpid()}/fd/{file.fileno()}"}
        try:
            return git(folder, *args, env=env, config=include, lines=lines)
        except GitError as error:
            raise GitError(_hide_header_tokens(str(error), [*borrowed, *present])) from None


def remote_settings(clone: Repository, remote: str) -> dict[str, str]:
    """Returns the settings with which `clone` connects to one of its remotes.

    A URL that is a relative path is made absolute, so that it works from another folder.
    """
    settings = {}
    for key in ("url", "uploadpack", "proxy", "proxyauthmethod"):
        values = clone.ask("config", "--get-all", f"remote.{remote}.{key}")
        if values is not None:
            settings[key] = values.split("\n")[0]
    url = settings.setdefault("url", remote)
    if not REMOTE.match(url):
        path = (clone.worktree or clone.git_dir) / url
        if path.exists():
            settings["url"] = str(path)
    return settings


def lfs_settings(repository: Repository) -> list[GitSetting]:
    """Returns the settings that say where the repository's LFS files come from.

    Unlike credentials, these settings must not be passed on to submodules.
    """
    urls = {"remote.origin.url": repository.url}
    if url := repository.clone.ask("config", f"remote.{repository.clone.remote}.lfsurl"):
        urls["remote.origin.lfsurl"] = url
    users_settings = [
        setting
        for setting in _settings(repository.clone)
        if setting.key.startswith("lfs.") and setting.key != "lfs.storage"
    ]
    return [*users_settings, *(GitSetting(*item) for item in urls.items())]


def config_text(settings: Iterable[GitSetting]) -> str:
    """Returns the settings as the text of a git configuration file."""
    return "".join(map(_config_section, settings))


def _access_settings(clone: Repository, present: set[GitSetting]) -> Iterator[GitSetting]:
    """Yields the clone's settings that affect how git connects, except those already `present`."""
    for setting in _settings(clone):
        if setting in present or not _ACCESS_KEY.fullmatch(setting.key):
            continue
        if not _UNSCOPED_KEY.fullmatch(setting.key):
            yield setting
        elif host := _host(clone):
            # credential.helper becomes credential.https://example.com/.helper
            yield setting._replace(key=setting.key.replace(".", f".{host}/.", 1))


def _host(clone: Repository) -> str | None:
    """Returns the web address of the host of the clone's remote, such as "https://github.com"."""
    url = clone.ask("ls-remote", "--get-url", clone.remote) or ""
    if web := _WEB_REMOTE.match(url):
        return web[1] + web[2]
    forge = FORGE_REMOTE.fullmatch(url)  # the LFS files of an SSH remote come by HTTPS
    return f"https://{forge[1]}" if forge else None


def _settings(repository: Repository) -> Iterator[GitSetting]:
    return _parse_config(repository.ask(*_LIST_CONFIG) or "")


def _parse_config(listing: str) -> Iterator[GitSetting]:
    """Parses the output of `git config -z --list --show-origin`."""
    cells = listing.split("\0")
    for origin, row in zip(cells[0::2], cells[1::2], strict=False):
        key, has_value, value = row.partition("\n")
        yield GitSetting(key, value if has_value else "true", origin)


def _config_section(setting: GitSetting) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'

    section, _, rest = setting.key.partition(".")
    subsection, _, name = rest.rpartition(".")
    header = f"{section} {quoted(subsection)}" if subsection else section
    return f"[{header}]\n{name} = {quoted(setting.value)}\n"


def _hide_header_tokens(message: str, settings: Sequence[GitSetting]) -> str:
    """Hides the tokens of `extraheader` settings in an error message.

    A server may quote a header that it refuses, and git's traces may quote it too.
    """
    for setting in settings:
        # The last word of a header such as "Authorization: basic eC1hY2Nlc3M=".
        token = re.search(r"[\s:](\S{8,})\s*$", setting.value)
        if token and setting.key.endswith(".extraheader"):
            message = message.replace(token[1], "***")
    return message
