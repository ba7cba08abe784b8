"""Git commands that reach a remote, with the credentials and routes of the user's own clones.

CI checkouts keep their token in the clone's configuration, which our copies do not read.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bisector.sources.repository import FORGE_REMOTE, GitError, Repository, git

NO_REPOSITORY = Path(os.devnull)
REMOTE = re.compile(r"[a-z][a-z0-9+.-]*://|[^/]+:")  # how a URL starts, and a path does not
ALL_REFS = (
    "+refs/heads/*:refs/heads/*",
    "+refs/tags/*:refs/tags/*",
    "+refs/heads/*:refs/remotes/origin/*",
)

_LIST = ("config", "-z", "--list", "--show-origin")
_OF_ACCESS = re.compile(
    r"(http|credential|protocol|ssh)\..+|url\..+\.insteadof|core\.(sshcommand|askpass|gitproxy)"
)
# With no URL in the key, these would also apply to the hosts of submodules and of LFS files.
_FOR_ONE_HOST = re.compile(r"http\.(extraheader|sslverify)|credential\.\w+")
_WEB_REMOTE = re.compile(r"(https?://)(?:[^/]*@)?([^/]+)")


class GitSetting(NamedTuple):
    key: str
    value: str
    origin: str = ""


def reach(
    git_dir: Path,
    clones: Sequence[Repository],
    *args: str,
    extra: Sequence[GitSetting] = (),
    lines: Iterable[str] | None = None,
) -> str:
    """Run git on `git_dir`. Where several of `clones` set a key, the first of them decides."""
    # git-lfs would take $GIT_DIR for a file:// remote's too, so a checkout goes without it.
    folder, env = git_dir.parent, {} if git_dir.name == ".git" else {"GIT_DIR": str(git_dir)}
    # A header that git reads here anyway must not be sent twice.
    present = set(_parse(git(folder, *_LIST, env=env)))
    lent: list[GitSetting] = []
    for clone in clones:
        decided = {setting.key for setting in lent}
        lent += [setting for setting in _access(clone, present) if setting.key not in decided]

    # Anyone can read a command line, and git-lfs logs its variables. This file has no name.
    with tempfile.TemporaryFile() as file:
        file.write(os.fsencode(config_text([*lent, *extra])))
        file.flush()
        include = {"include.path": f"/proc/{os.getpid()}/fd/{file.fileno()}"}
        try:
            return git(folder, *args, env=env, config=include, lines=lines)
        except GitError as error:
            raise GitError(_without_headers(str(error), [*lent, *present])) from None


def remote_settings(clone: Repository, remote: str) -> dict[str, str]:
    """The keys that say how it reaches one of its remotes, fit for use from another folder."""
    keys = ("url", "uploadpack", "proxy", "proxyauthmethod")
    values = ((key, clone.ask("config", "--get-all", f"remote.{remote}.{key}")) for key in keys)
    found = {key: value.split("\n")[0] for key, value in values if value is not None}
    url = found.setdefault("url", remote)
    if not REMOTE.match(url) and (path := (clone.worktree or clone.git_dir) / url).exists():
        found["url"] = str(path)
    return found


def lfs_settings(repository: Repository) -> list[GitSetting]:
    """Where its LFS files come from. Unlike credentials, these are no use to a submodule."""
    own = {"remote.origin.url": repository.url}
    if url := repository.clone.ask("config", f"remote.{repository.clone.remote}.lfsurl"):
        own["remote.origin.lfsurl"] = url
    chosen = [
        setting
        for setting in _settings(repository.clone)
        if setting.key.startswith("lfs.") and setting.key != "lfs.storage"
    ]
    return [*chosen, *(GitSetting(*item) for item in own.items())]


def config_text(settings: Iterable[GitSetting]) -> str:
    return "".join(map(_spelled, settings))


def _access(clone: Repository, present: set[GitSetting]) -> Iterator[GitSetting]:
    for setting in _settings(clone):
        if setting in present or not _OF_ACCESS.fullmatch(setting.key):
            continue
        if not _FOR_ONE_HOST.fullmatch(setting.key):
            yield setting
        elif host := _host(clone):
            yield setting._replace(key=setting.key.replace(".", f".{host}/.", 1))


def _host(clone: Repository) -> str | None:
    url = clone.ask("ls-remote", "--get-url", clone.remote) or ""
    if web := _WEB_REMOTE.match(url):
        return web[1] + web[2]
    forge = FORGE_REMOTE.fullmatch(url)  # the LFS files of an SSH remote come by HTTPS
    return f"https://{forge[1]}" if forge else None


def _settings(repository: Repository) -> Iterator[GitSetting]:
    return _parse(repository.ask(*_LIST) or "")


def _parse(listing: str) -> Iterator[GitSetting]:
    cells = listing.split("\0")
    for origin, row in zip(cells[0::2], cells[1::2], strict=False):
        key, has_value, value = row.partition("\n")
        yield GitSetting(key, value if has_value else "true", origin)


def _spelled(setting: GitSetting) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'

    section, _, rest = setting.key.partition(".")
    subsection, _, name = rest.rpartition(".")
    header = f"{section} {quoted(subsection)}" if subsection else section
    return f"[{header}]\n{name} = {quoted(setting.value)}\n"


def _without_headers(message: str, settings: Sequence[GitSetting]) -> str:
    """A server may quote what it refuses, and so may git's traces."""
    for setting in settings:
        token = re.search(r"[\s:](\S{8,})\s*$", setting.value)
        if token and setting.key.endswith(".extraheader"):
            message = message.replace(token[1], "***")
    return message
