"""Applies the options that override keys of the recipe, as --run overrides `test.run`."""

import os
from typing import Any

from pydantic import ValidationError

from bisector.config.options import Options
from bisector.errors import UsageError
from bisector.recipe.mistakes import explain
from bisector.recipe.schema import Recipe
from bisector.recipe.variables import Key


def apply_options(recipe: Recipe, options: Options) -> Recipe:
    """Returns the recipe with the options applied. An invalid value is blamed on its option."""
    build = {"run": options.build} if options.build else {}
    try:
        return recipe.changed(
            test=_test_changes(recipe, options),
            build=build,
            driver=_driver_changes(recipe, options),
            **_container_changes(recipe, options),
        )
    except ValidationError as error:
        mistake = error.errors()[0]
        raise UsageError(f"--{_option_at(mistake['loc'], options)}: {explain(mistake)}") from error


def _option_at(key: Key, options: Options) -> str | int:
    """Returns the option that sets a key of the recipe: `timeout` for ("test", "timeout")."""
    for option in ("better", "rtol", "atol"):  # these lie a level deeper
        if option in key:
            return option
    if len(key) > 1:
        return key[1]
    # The error is about a whole section, whose keys do not fit together.
    return "source" if options.source else "package"


def _test_changes(recipe: Recipe, options: Options) -> dict[str, Any]:
    test = _given(
        run=options.run, runner=options.runner, timeout=options.timeout, match=options.match
    )
    if options.any_failure:
        test["match"] = None
    if metric := _given(pattern=options.metric, better=options.better):
        if not options.metric and not recipe.test.metric:
            raise UsageError("--better needs --metric")
        test["metric"] = dict(recipe.test.metric or {}) | metric
    return test | _compare_changes(recipe, options)


def _compare_changes(recipe: Recipe, options: Options) -> dict[str, Any]:
    """Returns the changes to `test` that turn the comparison of outputs on or off.

    Points are judged in only one way, and the command line wins: --metric turns off the recipe's
    `compare`, and --compare turns off its `metric`.
    """
    compare = _given(rtol=options.rtol, atol=options.atol)
    if options.metric or options.build_only or options.ask:
        if options.compare or compare:
            raise UsageError("--compare cannot be used with --metric, --build-only or --ask")
        return {"compare": None}
    if options.compare:
        compare["outputs"] = list(options.compare)
    elif compare and not recipe.test.compare:
        raise UsageError("--rtol and --atol need --compare")
    if not compare:
        return {}
    return {"compare": dict(recipe.test.compare or {}) | compare, "metric": None}


def _driver_changes(recipe: Recipe, options: Options) -> dict[str, Any]:
    driver = _given(package=options.package)
    if options.package:  # the package replaces the recipe's own driver, so clear that one's keys
        driver["versions"] = {}
        for key in ("list", "tags", "default", "install", "verify"):
            driver[key] = None
    if source := options.source:
        # A typed path starts at the current folder, and not at the recipe's.
        repo = os.path.abspath(source) if os.path.isdir(source) else source
        driver["source"] = dict(recipe.driver.source or {}) | {"repo": repo}
    return driver


def _container_changes(recipe: Recipe, options: Options) -> dict[str, Any]:
    if options.image and options.no_container:
        raise UsageError("give --image or --no-container, not both")
    if options.no_container and recipe.driver.tags:
        raise UsageError("--no-container: this recipe's driver versions are the tags of its image")
    if options.image:
        return {"container": {"image": options.image, "dockerfile": None, "args": {}}}
    return {"container": None} if options.no_container else {}


def _given(**values: str | None) -> dict[str, Any]:
    """Returns those of the keyword arguments whose option was given."""
    return {name: value for name, value in values.items() if value}
