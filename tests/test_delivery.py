"""The ways in which bisector reaches its users: a wheel, a git URL, a GitHub Action, a shell."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import CHECK, FAIL, PASS, PATIENCE, ROOT, Repo, is_alive, lines, needs, wait_for

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


@pytest.fixture
def source(tmp_path):
    """The project in a repository of its own."""
    copy = Repo(tmp_path / "source")
    shutil.copytree(ROOT / "bisector", copy.path / "bisector")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy.path)
    copy.git("add", "-A")
    copy.git("commit", "-q", "-m", "Release")
    return copy.path


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_works_outside_the_checkout(source, tmp_path, way):
    pip, package = [sys.executable, "-m", "pip", "--quiet"], f"git+{source.as_uri()}"
    if way == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
        (package,) = tmp_path.glob("*.whl")
    target = tmp_path / "installed"
    subprocess.run([*pip, "install", "--no-deps", "--target", target, package], check=True)

    def run(*args):
        env = os.environ | {"PYTHONPATH": str(target)}
        return subprocess.check_output(args, cwd=tmp_path, env=env, text=True)

    assert run(sys.executable, "-c", "import bisector; print(bisector.__file__)").startswith(
        str(target)
    )
    demo = run(target / "bin/bisector", "demo")
    assert "Guard softmax against division by zero" in demo
    assert "Fixed at driver 914.20" in demo
    assert "<html" in run(target / "bin/bisector", "report", "--format=html")
    assert "bisector.Dockerfile" in run(target / "bin/bisector", "init", "cudnn")


@needs("actionlint")
def test_the_workflow_and_its_use_of_the_action_pass_actionlint(repo):
    workflow = (ROOT / "examples/github-nightly.yml").read_text()
    repo.write(
        {
            "action.yml": (ROOT / "action.yml").read_text(),
            ".github/workflows/published.yml": workflow,
            ".github/workflows/local.yml": workflow.replace("OWNER/bisector@main", "./"),
        }
    )
    done = subprocess.run(["actionlint"], cwd=repo.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_actions_own_steps(repo, source, tmp_path):
    install, watch = ACTION["runs"]["steps"]
    inputs = {name: each["default"] for name, each in ACTION["inputs"].items()}
    inputs |= {"tests": "a b\n$(touch pwned)\n", "max-time": "10m", "args": "--timeout\n1m"}
    runner = {
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_ACTION_PATH": str(source),
        "GITHUB_OUTPUT": str(tmp_path / "output"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }

    def run(step):
        assert "${{" not in step["run"], "inputs reach the shell through the environment"
        given = {
            k: inputs[re.search(r"inputs\.(\S+)", v)[1]] for k, v in step.get("env", {}).items()
        }
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.run(shell, cwd=repo.path, env=os.environ | runner | given).returncode

    repo.commit({"state": PASS})
    repo.recipe(test={"run": CHECK})
    assert (run(install), run(watch)) == (0, 0)
    culprit = repo.commit({"state": FAIL})
    assert run(watch) == 1

    outputs = dict(line.split("=", 1) for line in lines(tmp_path / "output"))
    assert (outputs.keys(), outputs["status"]) == (ACTION["outputs"].keys(), "1")
    report = Path(outputs["reports"], "report.md").read_text()
    for part in (culprit, outputs["fingerprint"], "`a b`, `$(touch pwned)`"):
        assert part in report
    assert report.strip() in (tmp_path / "summary").read_text()
    assert culprit in Path(outputs["reports"], "report.html").read_text()
    kept = {log.parent.name[5:] for log in Path(outputs["reports"]).glob("logs/*/test-1.log")}
    assert kept == {culprit[:12], repo.git("rev-parse", "HEAD~")[:12]}
    assert not (repo.path / "pwned").exists()


@pytest.fixture
def watch_step(repo, tmp_path):
    """Starts the action's last step, with our own environment in place of its install."""
    (tmp_path / "bisector").symlink_to(sys.prefix)
    step = ACTION["runs"]["steps"][-1]
    variables = dict.fromkeys(step["env"], "") | {"STATE": "state.d", "RECIPE": "bisector.yaml"}
    variables |= {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(tmp_path / "output")}
    shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    return lambda: subprocess.Popen(shell, cwd=repo.path, env=os.environ | variables)


def test_the_action_is_red_if_tests_fail_and_the_state_is_lost(repo, watch_step):
    repo.commit({"state": FAIL})
    repo.recipe(test={"run": CHECK})
    assert [watch_step().wait(PATIENCE) for _ in range(2)] == [1, 0]


def test_a_cancelled_action_leaves_outputs_and_reports(repo, watch_step, marks, tmp_path):
    repo.commit()
    repo.recipe(test={"run": 'echo $$ > "$MARKS/started"; sleep 600'})
    step = watch_step()
    (test,) = wait_for(lambda: lines(marks / "started"))
    step.terminate()
    assert (step.wait(PATIENCE), is_alive(test)) == (130, False)
    outputs = dict(line.split("=", 1) for line in lines(tmp_path / "output"))
    assert (outputs.keys(), outputs["status"]) == ({"status", "reports"}, "130")
    for name in ("report.json", "report.md", "report.html"):
        assert "watch" in Path(outputs["reports"], name).read_text()


def test_shell_completion(bisector):
    asked = {
        "_BISECTOR_COMPLETE": "complete_bash",
        "COMP_WORDS": "bisector drivers --al",
        "COMP_CWORD": "2",
    }
    assert bisector.text(env=os.environ | asked).out.split() == ["--all"]
