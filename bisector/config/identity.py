"""What must stay the same for a search to resume, or for two ticks to have one method.

Each function gives the key to store, and then any other under which the same may be stored.
"""

import re
from collections.abc import Mapping

from bisector import redaction
from bisector.config.config import Config
from bisector.storage import older_formats
from bisector.storage.keys import digest

RANGE, TESTS, FAILURES = "the range", "the tests", "the failures in the log"
OF_A_VERSION = "the variables of driver"
_SCOPES = {
    "commits": (RANGE, RANGE, "the driver", "--first-parent"),
    "drivers": ("the commit", RANGE, "--all"),
    "triage": (RANGE, RANGE, RANGE),
    "env": ("the commit", "the driver", "the lists"),
    "compiler": ("the commit", "the driver", "the compilers"),
    "passes": ("the commit", "the driver", "--of"),
    "order": ("the commit", "the driver", "the order in the log"),
}
_SPELLED = {
    "test.run": "the test command",
    "build.run": "the build command",
    "order": "the order of variables",
    **{f"test.{key}": f"--{key}" for key in ("runner", "timeout", "match", "metric", "compare")},
}

# These differ from one login or CI job to the next, and a search must outlive both.
_SEARCH_PATH = re.compile(r"(|C|MAN|PYTHON|(LD_)?LIBRARY_|PKG_CONFIG_|CMAKE_PREFIX_)PATH")


def search_keys(config: Config, command: str, scope: tuple[object, ...]) -> list[str]:
    """`scope`: the points and flags that are the command's own."""
    flags = config.options.confidence, config.options.trust_ends, *["ask"] * config.options.ask
    (method, older_method), rest = method_keys(config), (config.selectors, config.signatures, flags)
    return [
        digest(command, scope, method, *rest),
        older_formats.search_key(command, scope, older_method, *rest),
    ]


def key_parts(config: Config, command: str, scope: tuple[object, ...]) -> dict[str, str]:
    """All that goes into the key, by names that a user knows, to say why two keys differ."""
    options, (overlays, *others) = config.options, config.sources.additions
    listed = config.recipe.driver.versions  # only these can have variables
    parts: dict[str, object] = {}
    for name, value in zip(_SCOPES.get(command, ()), scope, strict=False):
        if isinstance(value, dict):
            parts |= {
                f"{OF_A_VERSION} {version}": each
                for version, each in value.items()
                if version in listed
            }
            value = list(value)
        parts[name] = parts.get(name), value
    for section, value in _recipe(config).items():
        keys = value if isinstance(value, dict) else {"": value}
        parts |= {f"{section}.{key}".rstrip("."): each for key, each in keys.items()}
    parts |= {f"the variable {name}": value for name, value in _caller(config).items()}
    parts |= {f"the file {path}": content for path, content in config.setup.scripts.items()}
    parts |= {f"the file {file.path}": file for file in overlays}
    parts |= {"the patches, test.repo or folder": others, "--submodule": config.sources.holds}
    parts |= {TESTS: config.selectors, FAILURES: config.signatures}
    if config.recipe.test.compare:  # the results of another range do not carry over
        parts["the reference"] = scope
    for flag in ("any_failure", "build_only", "confidence", "trust_ends", "ask"):
        parts[f"--{flag.replace('_', '-')}"] = getattr(options, flag)
    named = {_SPELLED.get(name, name): value for name, value in parts.items()}
    return {name: digest(value)[:12] for name, value in named.items()}


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """The names of the parts. A version that only one of them has is a difference of the range."""
    names = (n for n in {**new, **old} if (n in old and n in new) or not n.startswith(OF_A_VERSION))
    return [name for name in names if old.get(name) != new.get(name)]


def method_keys(config: Config) -> list[str]:
    """Of how points are built and judged, whichever points and tests they are."""
    recipe, scripts, additions = _recipe(config), config.setup.scripts, config.sources.additions
    flags = config.options.any_failure, config.options.build_only, config.sources.holds
    return [
        digest(recipe, _caller(config), scripts, digest(*additions), flags),
        older_formats.method_key(recipe, _referred_variables(config), scripts, additions, flags),
    ]


def selection_keys(config: Config) -> list[str]:
    return [digest(config.selectors)[:8], older_formats.selection_key(config.selectors)]


def _recipe(config: Config) -> dict[str, object]:
    recipe = config.recipe.model_dump(
        exclude={"driver": {"versions", "default"}, "test": {"ids"}, "slots": True},
        exclude_defaults=True,
    )
    # Canonical JSON sorts keys, but a variable may use those before it.
    tables = config.recipe.env, *config.recipe.driver.versions.values()
    return recipe | {"order": list(dict.fromkeys(tuple(table) for table in tables if table))}


def _caller(config: Config) -> dict[str, str]:
    caller = _referred_variables(config)
    return {name: redaction.without_secrets(value) for name, value in caller.items()}


def _referred_variables(config: Config) -> dict[str, str]:
    """Those in the recipe's ${NAME}. Secrets are left out, since they rotate."""
    return {
        name: value
        for name, value in config.setup.caller.items()
        if not redaction.is_secret(name, value)
        and not (name in config.recipe.env and _SEARCH_PATH.fullmatch(name))
    }
