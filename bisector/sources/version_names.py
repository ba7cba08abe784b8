"""Matches the different spellings of a version, by the rules of PEP 440."""

from collections.abc import Iterable

from packaging.version import InvalidVersion, Version


def parsed(name: str) -> Version | None:
    """Returns the name as a PEP 440 version, or None if it is not one."""
    try:
        return Version(name)
    except InvalidVersion:
        return None


def matching_versions(typed: str, names: Iterable[str]) -> list[str]:
    """Returns those of `names` that best match the version which the user typed.

    An identical name is best. Next come equal versions, such as 2024.1 for 2024.01.0, and last
    those that add a local part, such as 2.1.0+cu121 for 2.1.0.
    """
    versions = {name: parsed(name) for name in names}
    wanted = parsed(typed)
    if typed in versions:
        return [typed]
    valid = {name: version for name, version in versions.items() if version}
    equal = [name for name, version in valid.items() if version == wanted]
    return equal or [name for name, version in valid.items() if Version(version.public) == wanted]
