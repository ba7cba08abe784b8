"""`bisector check` finds what would fail at every point, and gives the fix."""

import os

import pytest
from support import needs

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("recipe", "status", "message"),
    [
        ({"driver": {"versions": [1], "install": "sh get.sh"}}, 2, "add `overlay: [get.sh]`"),
        ({"test": {"run": "./get.sh"}}, 2, "test.run names the untracked get.sh"),
        ({"test": {"run": "./get.sh"}, "overlay": ["get.sh"]}, 0, "ok       files"),
        ({"test": {"run": 'sh "$1"', "ids": ["get.sh"]}}, 2, "the untracked get.sh"),
        ({"test": {"run": "./tset.sh"}}, 2, "names tset.sh, which the checkout lacks"),
        ({"test": {"run": "./test.sh", "workdir": "tests"}}, 0, "ok       files"),
        ({"test": {"run": "true", "workdir": "test"}}, 2, "no folder test; give its path"),
        ({"build": {"run": "true"}, "test": {"run": "true", "workdir": "out"}}, 0, "no folder out"),
        (
            {"build": {"run": "mkdir out"}, "test": {"run": "./a", "workdir": "out"}},
            0,
            "ok       files",
        ),
        ({"build": {"run": "CC=gcc nijna -C out"}}, 2, "build.run runs nijna"),
        (
            {"build": {"run": "if true; then :; fi"}, "test": {"run": "lti"}},
            0,
            "unless a step does",
        ),
    ],
)
def test_steps_on_the_host(repo, bisector, recipe, status, message):
    repo.commit({"tests/test.sh": "#!/bin/sh"})
    repo.write({"get.sh": "#!/bin/sh"})
    repo.recipe(**{"test": {"run": "true"}} | recipe)
    done = bisector.text("check")
    assert (done.status, message in done.out) == (status, True), done.out


def test_a_helper_beside_a_recipe_outside_the_checkout(repo, bisector, tmp_path):
    repo.commit()
    (tmp_path / "board.sh").touch()
    (tmp_path / "recipe.yaml").write_text("test: {run: sh board.sh}")
    assert '"$BISECTOR_RECIPE_DIR/board.sh"' in bisector.text("check", "-r", "../recipe.yaml").out


def test_a_program_that_the_image_lacks(repo, bisector, busybox):
    repo.commit()
    repo.recipe(container={"image": busybox, "network": "none"}, test={"runner": "pytest"})
    done = bisector.text("check")
    assert done.status == 2
    assert "test.run runs python3, which the image does not have" in done.out


@needs("unshare")
@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to mount")
@pytest.mark.parametrize("command", ["check", "run"])
def test_a_home_that_the_engine_cannot_see(repo, bisector, busybox, command):
    """As in a CI container that has the engine's socket mounted."""
    repo.commit()
    repo.recipe(container={"image": busybox, "network": "none"}, test={"run": "true"})
    hide = 'mkdir -p "$BISECTOR_HOME"; mount -t tmpfs none "$BISECTOR_HOME"; exec "$@"'
    done = bisector.text(command, prefix=["unshare", "--mount", "sh", "-ec", hide, "sh"])
    assert done.status == 2
    assert "Set BISECTOR_HOME" in done.out + done.err
