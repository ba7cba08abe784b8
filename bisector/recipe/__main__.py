"""Prints the recipe's JSON Schema, for docs/recipe.schema.json."""

import json

from bisector.recipe.schema import Recipe

schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Recipe.model_json_schema()}
print(json.dumps(schema, indent=2))
