"""One version has many spellings. They are compared as PEP 440 compares them."""

from collections.abc import Iterable

from packaging.version import InvalidVersion, Version


def parsed(name: str) -> Version | None:
    try:
        return Version(name)
    except InvalidVersion:
        return None


def meant_by(typed: str, names: Iterable[str]) -> list[str]:
    """The closest matches: the very name; or 2024.1 for 2024.01.0; or 2.1.0+cu121 for 2.1.0."""
    versions, wanted = {name: parsed(name) for name in names}, parsed(typed)
    if typed in versions:
        return [typed]
    valid = {name: version for name, version in versions.items() if version}
    equal = [name for name, version in valid.items() if version == wanted]
    return equal or [name for name, version in valid.items() if Version(version.public) == wanted]
