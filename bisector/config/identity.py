"""What must stay the same for a search to resume, or for two ticks to have one method.

Each function gives today's digest, and then the one that release 1 stored for the same thing.
"""

import os
import re
from collections import namedtuple
from collections.abc import Callable

from bisector import text
from bisector.config.config import Config
from bisector.recipe.schema import Recipe
from bisector.recipe.variables import PROVIDED
from bisector.sources.repository import Revision
from bisector.storage.keys import digest, release_1_digest

_DIGESTS = digest, release_1_digest
# Release 1 hashed repr(), and so these names. To JSON they are plain lists.
_Revision = namedtuple("Revision", "commit tree")  # type: ignore[name-match]
_Hold = namedtuple("Hold", "path commit")  # type: ignore[name-match]
_OverlayFile = namedtuple("OverlayFile", "path data executable")  # type: ignore[name-match]

# These differ from one login or CI job to the next, and a search must outlive both.
_SEARCH_PATH = re.compile(r"(|C|MAN|PYTHON|(LD_)?LIBRARY_|PKG_CONFIG_|CMAKE_PREFIX_)PATH")
_OF_THE_LOGIN = re.compile(
    r"_|(OLD)?PWD|SHLVL|HOME|USER|HOSTNAME|TERM|DISPLAY|TMPDIR|BUILD_(ID|NUMBER)"
    r"|(SSH|XDG|SLURM|GITHUB|RUNNER|CI_(JOB|PIPELINE|RUNNER|PROJECT|COMMIT))_\w+"
)


def search_keys(config: Config, command: str, scope: tuple[object, ...]) -> list[str]:
    """`scope`: the points and flags that are the command's own."""
    scope = tuple(_Revision(*part) if isinstance(part, Revision) else part for part in scope)
    flags = config.options.confidence, config.options.trust_ends
    tests = config.selectors, config.signatures
    return [each(command, scope, _method(config, each), *tests, flags) for each in _DIGESTS]


def method_keys(config: Config) -> list[str]:
    """Of how points are built and judged, whichever points and tests they are."""
    return [_method(config, each) for each in _DIGESTS]


def selection_keys(config: Config) -> list[str]:
    return [each(config.selectors)[:8] for each in _DIGESTS]


def _method(config: Config, digest_of: Callable[..., str]) -> str:
    recipe = config.recipe.model_dump(
        exclude={"driver": {"versions", "default"}, "test": {"ids"}, "slots": True},
        exclude_defaults=True,
    )
    if digest_of is digest:  # canonical JSON sorts keys, but a variable may use those before it
        tables = config.recipe.env, *config.recipe.driver.versions.values()
        recipe["order"] = list(dict.fromkeys(tuple(table) for table in tables if table))
    caller = _referred_variables(config)
    if digest_of is digest:
        caller |= _inherited_variables(config.recipe)
        caller = {name: text.without_secrets(value) for name, value in caller.items()}
    overlays, *others = config.sources.additions
    sources = digest_of([_OverlayFile(*file) for file in overlays], *others)
    holds = tuple(_Hold(*hold) for hold in config.sources.holds)
    flags = config.options.any_failure, config.options.build_only, holds
    return digest_of(recipe, caller, config.setup.scripts, sources, flags)


def _referred_variables(config: Config) -> dict[str, str]:
    """Those in the recipe's ${NAME}. Secrets are left out, since they rotate.

    Release 1 left out more, such as MAX_NUM_TOKENS. Its searches that used one are not found.
    """
    return {
        name: value
        for name, value in config.setup.caller.items()
        if not text.is_secret(name, value)
        and not (name in config.recipe.env and _SEARCH_PATH.fullmatch(name))
    }


def _inherited_variables(recipe: Recipe) -> dict[str, str]:
    """Those that commands on the host name in any way: $N, $((N + 1)) or environ["N"]."""
    commands = list(recipe.hooks.model_dump().values())
    if recipe.container is None:
        commands += [recipe.driver.install, recipe.driver.verify, recipe.build.scripts]
    if recipe.container is None or recipe.test.on_host:
        commands.append(recipe.test.run)
    words = set(re.findall(r"\b\w+\b(?!=[^=])", "\n".join(filter(None, commands))))
    return {
        name: value
        for name, value in os.environ.items()
        if name in words - PROVIDED - recipe.env.keys()
        and not (_SEARCH_PATH.fullmatch(name) or _OF_THE_LOGIN.fullmatch(name))
        and not text.is_secret(name, value)
    }
