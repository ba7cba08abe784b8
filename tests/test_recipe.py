"""Recipes as people write and save them, mistakes included."""

import codecs
import json
import subprocess
import sys

import jsonschema
import pytest
import yaml
from support import ROOT

from bisector.errors import UsageError
from bisector.recipe.loader import load

pytestmark = pytest.mark.quick

RECIPE = """\
# Größe
version: 1
driver:
  versions: [914.20, 1.10, 010]
build:
  run: |
    make
    make install
test: {run: ./check é, timeout: 1h30m}
"""
SHIPPED = [*ROOT.glob("bisector/templates/*/bisector.yaml"), *ROOT.glob("recipes/*/bisector.yaml")]


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = tmp_path / "bisector.yaml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(file)

    return read


def test_scalars_stay_as_typed(read):
    recipe = read(RECIPE)
    assert list(recipe.driver.versions) == ["914.20", "1.10", "010"]
    assert recipe.test.timeout == 5400


@pytest.mark.parametrize(
    "saved",
    [
        RECIPE.replace("\n", "\r\n").encode(),
        RECIPE.replace("\n", "\r\n").encode("utf-8-sig"),
        RECIPE.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + RECIPE.encode("utf-16-be"),
        RECIPE.rstrip().encode(),
        f"---\n{RECIPE}\n\n".encode(),
    ],
    ids=["crlf", "bom", "utf-16", "utf-16-be", "no last newline", "document marker"],
)
def test_as_windows_and_editors_save_it(read, saved):
    assert read(saved) == read(RECIPE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("test:\n  runer: pytest", ":2: test.runer: unknown key; did you mean runner?"),
        ("test: {}\nimage: debian", ":2: image: unknown key here; did you mean container.image?"),
        ("test:\n  runner: nose", ":2: test.runner: expected 'pytest', 'gtest'"),
        ("test:\n  timeout: soon", ":2: test.timeout: 'soon' is not a duration"),
        ("test:\n  match: '('", ":2: test.match: '(' is not a regular expression"),
        ("version:\xa01\ntest: {}", "no-break spaces"),
        ("test:\n\trun: x", "indent with spaces"),
        ("env: {A: b}\nenv: {C: d}", ":2: env: this key appears twice"),
        ("env:\n  A: ${BISECTOR_DRIVR}", "did you mean BISECTOR_DRIVER?"),
        ("driver:\n  versions: [1, 2, 1]", "1 is listed twice"),
        ("driver:\n  versions:\n    1: {PIN: a}\n    2: {}\nenv: {A: '${PIN}'}", ":4: "),
        ("container:\n", "give one of image or dockerfile"),
        ("pins:\n  - files: [a]", ":2: pins[0]: the key repo is required"),
        ("build: {inputs: [../src]}", "must be a path inside the checkout"),
        ("version: 2", "a newer one may read 2"),
        ("- a list", "expected a mapping"),
        ("", "the recipe is empty"),
        (RECIPE.encode("cp1252"), ":9: test.run: holds bytes that are not text"),
    ],
)
def test_mistakes_are_located(read, content, message):
    with pytest.raises(UsageError) as error:
        read(content)
    assert "bisector.yaml" in str(error.value)
    assert message in str(error.value)


ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("#" * 300_000, "at most 256 KiB"),
        ("env: " + "[" * 100_000, "16 levels"),
        (ALIASES, "20000 values"),
        ("env: &loop [*loop]", "16 levels"),
    ],
    ids=["size", "depth", "aliases", "cycle"],
)
def test_limits(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def test_a_bad_recipe_is_exit_2(repo, bisector):
    repo.commit({"bisector.yaml": "tests:\n  run: true"})
    done = bisector.text("run")
    assert (done.status, done.out) == (2, "")
    assert "bisector.yaml:1: tests: unknown key; did you mean test?" in done.err


def test_the_published_schema_is_current_and_accepts_what_we_ship():
    published = (ROOT / "docs/recipe.schema.json").read_text()
    current = subprocess.check_output([sys.executable, "-m", "bisector.recipe"], text=True)
    assert json.loads(published) == json.loads(current), "run `make schema`"

    validator = jsonschema.Draft202012Validator(json.loads(published))
    assert len(SHIPPED) == 9
    for file in SHIPPED:
        validator.validate(yaml.safe_load(file.read_text()))
    assert not validator.is_valid({"test": {"runer": "pytest"}})
