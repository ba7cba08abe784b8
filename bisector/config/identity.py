"""Decides whether two searches are the same, so that the later one can resume the earlier.

A search's *key* is a digest of all that can affect its verdicts. Its *method* is the part that says
how a point is built and judged, such as the recipe and its scripts. Its *scope* is the part that
only its command knows, such as the range. So after a change to `test.run` a search starts afresh,
but after a change to `-j` it resumes. `watch` compares methods in the same way between its runs.

The functions that return several keys give the one to store first. The others are what older
formats stored for the same thing.

A key cannot show why two searches differ. For that, `key_parts` gives a digest of each ingredient
under a name that the user knows. These names are stored in journals, so they must not change.
"""

import re
from collections.abc import Mapping

from bisector import redaction
from bisector.config.config import Config
from bisector.storage import older_formats
from bisector.storage.keys import digest

RANGE = "the range"
TESTS = "the tests"
FAILURES = "the failures in the log"
REFERENCE = "the reference"
VERSION_VARIABLES = "the variables of driver"  # followed by a version
# For each command, the name of each item in its scope. Several items may share a name.
_SCOPE_NAMES = {
    "commits": (RANGE, RANGE, "the driver", "--first-parent"),
    "drivers": ("the commit", RANGE, "--all"),
    "triage": (RANGE, RANGE, RANGE),
    "env": ("the commit", "the driver", "the lists"),
    "compiler": ("the commit", "the driver", "the compilers"),
    "passes": ("the commit", "the driver", "--of"),
    "order": ("the commit", "the driver", "the order in the log"),
}
# The parts that a user knows by another name than their key in the recipe.
_DISPLAY_NAMES = {
    "test.run": "the test command",
    "build.run": "the build command",
    "order": "the order of variables",
    **{f"test.{key}": f"--{key}" for key in ("runner", "timeout", "match", "metric", "compare")},
}

# Variables such as PATH and LD_LIBRARY_PATH. Their values differ from one login or CI job to the
# next, and a search must still resume.
_SEARCH_PATH = re.compile(r"(|C|MAN|PYTHON|(LD_)?LIBRARY_|PKG_CONFIG_|CMAKE_PREFIX_)PATH")


def search_keys(config: Config, command: str, scope: tuple[object, ...]) -> list[str]:
    """Returns the keys of a search. `scope` holds the command's own points and flags."""
    flags: tuple[object, ...] = config.options.confidence, config.options.trust_ends
    if config.options.ask:
        flags += ("ask",)
    method, older_method = method_keys(config)
    rest = config.selectors, config.signatures, flags
    return [
        digest(command, scope, method, *rest),
        older_formats.search_key(command, scope, older_method, *rest),
    ]


def key_parts(config: Config, command: str, scope: tuple[object, ...]) -> dict[str, str]:
    """Returns a short digest of each ingredient of a search's key, by a name that a user knows."""
    overlays, *other_additions = config.sources.additions
    parts = _scope_parts(config, command, scope)
    for section, value in _recipe_for_key(config).items():
        if isinstance(value, dict):
            parts |= {f"{section}.{key}": setting for key, setting in value.items()}
        else:
            parts[section] = value
    parts |= {f"the variable {name}": value for name, value in _variables_for_key(config).items()}
    parts |= {f"the file {path}": content for path, content in config.setup.script_digests.items()}
    parts |= {f"the file {file.path}": file for file in overlays}
    parts["the patches, test.repo or folder"] = other_additions
    parts["--submodule"] = config.sources.holds
    parts[TESTS] = config.selectors
    parts[FAILURES] = config.signatures
    if config.recipe.test.compare:
        # Outputs are compared with the older end's, so results do not carry over to another range.
        parts[REFERENCE] = scope
    for flag in ("any_failure", "build_only", "confidence", "trust_ends", "ask"):
        parts[f"--{flag.replace('_', '-')}"] = getattr(config.options, flag)
    return {_DISPLAY_NAMES.get(name, name): digest(value)[:12] for name, value in parts.items()}


def _scope_parts(config: Config, command: str, scope: tuple[object, ...]) -> dict[str, object]:
    """Returns the items of a scope by name. The variables of each version are a part by itself."""
    parts: dict[str, object] = {}
    for name, value in zip(_SCOPE_NAMES.get(command, ()), scope, strict=False):
        if isinstance(value, dict):  # the driver's versions, each with its variables
            for version, variables in value.items():
                if version in config.recipe.driver.versions:  # no others can have variables
                    parts[f"{VERSION_VARIABLES} {version}"] = variables
            value = list(value)
        parts[name] = (parts.get(name), value)  # nested, since several items may share the name
    return parts


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Returns the names of the parts that differ between two results of `key_parts`.

    The variables of a version that only one search has are left out, as the range shows that.
    """
    names = []
    for name in {**new, **old}:
        is_in_both = name in old and name in new
        if name.startswith(VERSION_VARIABLES) and not is_in_both:
            continue
        if old.get(name) != new.get(name):
            names.append(name)
    return names


def method_keys(config: Config) -> list[str]:
    """Returns the keys of how points are built and judged, whichever points and tests those are."""
    recipe = _recipe_for_key(config)
    scripts = config.setup.script_digests
    additions = config.sources.additions
    flags = config.options.any_failure, config.options.build_only, config.sources.holds
    return [
        digest(recipe, _variables_for_key(config), scripts, digest(*additions), flags),
        older_formats.method_key(recipe, _referred_variables(config), scripts, additions, flags),
    ]


def selection_keys(config: Config) -> list[str]:
    """Returns the keys of the list of tests, by which `watch` tells one selection from another."""
    return [digest(config.selectors)[:8], older_formats.selection_key(config.selectors)]


def _recipe_for_key(config: Config) -> dict[str, object]:
    """Returns the recipe's settings that belong to the method.

    Versions and test IDs enter the key only as far as the search uses them, and slots not at all.
    """
    recipe = config.recipe.model_dump(
        exclude={"driver": {"versions", "default"}, "test": {"ids"}, "slots": True},
        exclude_defaults=True,
    )
    # A variable may refer to earlier ones, so their order matters. The digest sorts the keys of a
    # mapping, so the order is recorded separately.
    tables = config.recipe.env, *config.recipe.driver.versions.values()
    return recipe | {"order": list(dict.fromkeys(tuple(table) for table in tables if table))}


def _variables_for_key(config: Config) -> dict[str, str]:
    """Returns `_referred_variables`, without any secret inside a value, such as a URL's token."""
    variables = _referred_variables(config)
    return {name: redaction.without_secrets(value) for name, value in variables.items()}


def _referred_variables(config: Config) -> dict[str, str]:
    """Returns the caller's variables that the recipe refers to as ${NAME}.

    Secrets are left out, since they rotate. So are the search paths that the recipe's `env` sets.
    """
    return {
        name: value
        for name, value in config.setup.caller_variables.items()
        if not redaction.is_secret(name, value)
        and not (name in config.recipe.env and _SEARCH_PATH.fullmatch(name))
    }
