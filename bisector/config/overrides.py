"""The options that take the place of a recipe's keys."""

import os
from typing import Any

from pydantic import ValidationError

from bisector.config.options import Options
from bisector.errors import UsageError
from bisector.recipe.mistakes import explain
from bisector.recipe.schema import Recipe


def overridden(recipe: Recipe, options: Options) -> Recipe:
    build = {"run": options.build} if options.build else {}
    try:
        return recipe.changed(
            test=_test(recipe, options),
            build=build,
            driver=_driver(recipe, options),
            **_container(recipe, options),
        )
    except ValidationError as error:
        mistake = error.errors()[0]
        place = [*mistake["loc"], "source" if options.source else "package"]
        option = next((key for key in ("better", "rtol", "atol") if key in place), place[1])
        raise UsageError(f"--{option}: {explain(mistake)}") from error


def _test(recipe: Recipe, options: Options) -> dict[str, Any]:
    test = _given(
        run=options.run, runner=options.runner, timeout=options.timeout, match=options.match
    )
    if options.any_failure:
        test["match"] = None
    if metric := _given(pattern=options.metric, better=options.better):
        if not options.metric and not recipe.test.metric:
            raise UsageError("--better needs --metric")
        test["metric"] = dict(recipe.test.metric or {}) | metric
    return test | _compare(recipe, options)


def _compare(recipe: Recipe, options: Options) -> dict[str, Any]:
    """An option that judges the points in one way takes the place of the recipe's other way."""
    compare = _given(rtol=options.rtol, atol=options.atol)
    if options.metric or options.build_only or options.ask:
        if options.compare or compare:
            raise UsageError("--compare takes none of --metric, --build-only and --ask")
        return {"compare": None}
    if options.compare:
        compare["outputs"] = list(options.compare)
    elif compare and not recipe.test.compare:
        raise UsageError("--rtol and --atol need --compare")
    return {"compare": dict(recipe.test.compare or {}) | compare, "metric": None} if compare else {}


def _driver(recipe: Recipe, options: Options) -> dict[str, Any]:
    driver = _given(package=options.package)
    if options.package:  # it takes the place of the recipe's driver
        driver |= {
            "versions": {},
            **dict.fromkeys(("list", "tags", "default", "install", "verify")),
        }
    if source := options.source:
        here = os.path.abspath(source) if os.path.isdir(source) else source
        driver["source"] = dict(recipe.driver.source or {}) | {"repo": here}
    return driver


def _container(recipe: Recipe, options: Options) -> dict[str, Any]:
    if options.image and options.no_container:
        raise UsageError("give --image or --no-container, not both")
    if options.no_container and recipe.driver.tags:
        raise UsageError("--no-container: this recipe's driver versions are the tags of its image")
    if options.image:
        return {"container": {"image": options.image, "dockerfile": None, "args": {}}}
    return {"container": None} if options.no_container else {}


def _given(**values: str | None) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}
