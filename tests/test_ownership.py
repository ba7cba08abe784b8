"""We delete and overwrite only what we made, and only its owner can read that."""

import os
import random
import signal
import stat
import time
from pathlib import Path

import pytest
from support import CHECK, FAIL, PASS, Repo, snapshot, span, wait_for
from test_upgrade import release_1  # noqa: F401

pytestmark = pytest.mark.quick

FOREIGN = [
    "work/thesis/file",
    "work/llvm/src/file",
    "work/0123456789ab/file",
    "work/0123456789ab.lock",
    "cache/builds/mine/file",
    "cache/builds/mine.json",
    "cache/drivers/0123456789abcdef01234567/file",
    "cache/repos/lfs/file",
    "cache/shared/mine/file",
    "searches/mine/file",
    "searches/theirs/journal.jsonl",
]


@pytest.fixture
def home():
    return Path(os.environ["BISECTOR_HOME"])


@pytest.fixture
def planted(home):
    """Files of the user's, under names like ours. Returns a check that they are whole."""
    for name in FOREIGN:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("precious")
    before = snapshot(home)
    return lambda: snapshot(home).items() >= before.items()


def test_nothing_of_the_users_in_the_home_goes(bisector, home, planted, monkeypatch):
    monkeypatch.setenv("BISECTOR_CACHE_LIMIT", "1")
    inside = Repo(home / "work/project")
    commits = inside.states((3, PASS), (2, FAIL))
    inside.write({"uncommitted": "work"})
    checkout, bisector.cwd = snapshot(inside.path), inside.path
    assert bisector("commits", span(commits), "--run", CHECK).culprit == commits[3]
    assert bisector("report").culprit == commits[3]
    assert "Removed 1 journal." in bisector.text("clean", "--searches").out
    assert planted()
    assert snapshot(inside.path) == checkout


def test_kills_at_random_moments_leave_foreign_files_whole(repo, bisector, home, planted, tmp_path):
    commits = repo.states((5, PASS), (4, FAIL))
    repo.recipe(
        driver={"versions": ["1"], "install": 'touch "$BISECTOR_DRIVER_DIR/installed"'},
        build={"run": "sleep 0.02"},
        test={"run": CHECK},
    )
    (state := tmp_path / "state").mkdir()
    (state / "pending.jsonl").write_text("another program's\n")
    checkout, chance = snapshot(repo.path), random.Random(18)
    commands = [("commits", span(commits)), ("watch", "--state", state), ("clean", "--searches")]
    for command in chance.choices(commands, weights=[3, 1, 1], k=10):
        stamp = (home / "work").stat().st_mtime_ns
        process = bisector.start(*command)
        wait_for(lambda: process.poll() is not None or (home / "work").stat().st_mtime_ns != stamp)  # noqa: B023
        time.sleep(chance.uniform(0, 0.4))
        process.send_signal(chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
        process.communicate()
        assert planted()
    assert bisector(*commands[0]).culprit == commits[5]
    bisector.text(*commands[2])
    assert planted()
    assert (state / "pending.jsonl").read_text() == "another program's\n"
    assert snapshot(repo.path) == checkout
    assert {path.name for path in home.glob("work/*/")} == {"thesis", "llvm", "0123456789ab"}


def test_a_home_of_release_1_is_still_cleared(repo, bisector, home, release_1):  # noqa: F811
    repo.commit()
    install = 'touch "$BISECTOR_DRIVER_DIR/installed"'
    repo.recipe(driver={"versions": ["1"], "install": install}, test={"run": "kill -9 $PPID"})
    release_1("run")
    ours = "work/*/", "cache/drivers/*/", "searches/*/"
    assert all(list(home.glob(pattern)) for pattern in ours)
    bisector.text("clean", "--searches")
    assert not any(list(home.glob(pattern)) for pattern in ours)


def test_only_the_owner_can_enter_our_folders(repo, bisector, home, planted):
    repo.commit()
    before = set(home.rglob("*"))
    done = bisector("run", "--run", 'stat -c %a "$PWD/../.."; false')
    assert done.only["excerpt"].endswith("700")
    new = [path for path in home.rglob("*") if path not in before and path.parent in before]
    modes = {stat.S_IMODE(path.stat().st_mode) for path in new if path.is_dir()}
    assert modes == {0o700}


@pytest.mark.parametrize("content", ['{"version": 1, "jobs": []}', "{}", "not JSON"])
def test_another_programs_state_is_refused_and_kept(repo, bisector, tmp_path, content):
    repo.commit()
    (tmp_path / "state.json").write_text(content)
    done = bisector("watch", "--state", tmp_path, "--run", "true")
    assert (done.status, "was left as it is" in done.err) == (2, True)
    assert (tmp_path / "state.json").read_text() == content


def test_a_skip_list_keeps_its_link_its_mode_and_an_edit(repo, bisector, tmp_path):
    repo.commit()
    (shared := tmp_path / "shared.txt").write_text("a\nb\n")
    shared.chmod(0o664)
    (repo.path / "skip.txt").symlink_to(shared)
    edit = f"grep -q added {shared} || sed -i '1i added' {shared}"
    lists = "--tests-from=skip.txt", "--write-skiplist=skip.txt"
    bisector(
        "watch",
        "--state",
        tmp_path / "state",
        *lists,
        "--min-rate=0.9",
        f"--run={edit}; [ $1 = a ]",
    )
    assert (repo.path / "skip.txt").is_symlink()
    assert (shared.read_text(), stat.S_IMODE(shared.stat().st_mode)) == ("added\nb\n", 0o664)


def test_an_uninstall_does_not_follow_full_paths_to_the_users_files(
    repo, bisector, users_site, marks
):
    """Poetry writes them into the RECORD of the project that it installs."""
    info, files = users_site / "app-1.dist-info", [users_site / "app.py", marks / "data"]
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: app\nVersion: 1\n")
    files += [info / "METADATA", info / "RECORD"]
    (info / "RECORD").write_text("".join(f"{file},,\r\n" for file in files))
    for file in files:
        file.touch()
    repo.commit()
    record = '"$(dirname "$(command -v python)")"/../lib/*/site-packages/app-1.dist-info/RECORD'
    build = f"pip --version && cut -d, -f1 {record} | xargs rm"  # as Poetry's uninstall does
    assert bisector("run", "--build", build, "--run=! python -c 'import app'").status == 0
    assert all(file.exists() for file in files)


def test_a_tool_of_the_users_installs_into_the_mix(repo, bisector, publish, users_site):
    """As flit does, into the Python that runs it."""
    (users_site / "tool.py").write_text(
        "import sysconfig; open(sysconfig.get_path('purelib') + '/app.py', 'w')"
    )
    script = users_site.parents[2] / "bin/tool"
    script.write_text(f"#!{script.with_name('python')}\nimport tool")
    script.chmod(0o755)
    publish("lib", "1")
    repo.commit({"list.txt": "lib==1"})
    steps = "--build=tool", "--run=python -c 'import app, lib' && ! tool"
    assert bisector("run", "--env=list.txt", *steps).status == 0
    assert not (users_site / "app.py").exists()
