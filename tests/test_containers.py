"""Searches in real containers, in an image that has only a shell."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
import servers
from support import (
    CHECK,
    FAIL,
    PASS,
    free_port,
    lines,
    needs,
    own_containers,
    span,
    wait_for,
)


@pytest.fixture
def commits(repo):
    return repo.states((5, PASS), (4, FAIL))


@pytest.fixture
def container(busybox, marks):
    return {"image": busybox, "network": "none", "mounts": [f"{marks}:/marks"]}


def test_what_a_build_installs_stays_in_its_own_container(
    repo, bisector, engine, container, commits
):
    build = 'test -f /.dockerenv; cp -n state /dev/shm/installed; echo "$BISECTOR_COMMIT" > built'
    test = 'grep -x "$BISECTOR_COMMIT" built; . /dev/shm/installed'
    repo.recipe(container=container, build={"run": build}, test={"run": test})
    done = bisector("commits", span(commits), "-j2")
    assert done.culprit == commits[5]
    assert done.only["environment"]["image"] == engine.images.get(container["image"]).id
    assert not own_containers(engine)


def test_a_timeout_in_a_container_costs_the_next_test_nothing(repo, bisector, container):
    repo.commit()
    test = '! pidof sleep; [ "$1" = quick ] || { setsid sleep 600 & sleep 600; }'
    repo.recipe(container=container, test={"run": test, "timeout": "2s"})
    results = bisector("run", "hangs", "quick").by_test
    assert (results["hangs"]["excerpt"], results["quick"]["outcome"]) == ("timeout", "pass")


def test_with_no_engine_nothing_runs_on_the_host(repo, bisector, commits, marks):
    done = bisector("commits", span(commits), "--image=some/image", '--run=touch "$MARKS/ran"')
    assert done.status == 3
    assert "DOCKER_HOST" in done.err
    assert not (marks / "ran").exists()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_container_outlives_a_search(repo, bisector, engine, container, commits, marks, stop):
    stall = "if mkdir /marks/once; then sleep 600; fi"
    repo.recipe(container=container, test={"run": f"{stall}; {CHECK}"})
    process = bisector.start("commits", span(commits))
    wait_for((marks / "once").exists)
    process.send_signal(stop)
    process.wait()
    assert len(own_containers(engine)) == (stop == signal.SIGKILL)
    bisector("run")
    assert not own_containers(engine)


def test_settings_reach_the_engine(repo, bisector, engine, container, monkeypatch, marks):
    repo.commit()
    settings = {
        "gpus": "device=0,2",
        "devices": ["/dev/dri", "vendor.example/npu=all"],
        "groups": ["4321", "/dev/nul*"],
        "shm_size": "128m",
        "memory": "1g",
        "ulimits": {"memlock": -1, "nofile": {"soft": 64, "hard": 128}},
    }
    repo.recipe(container=container | settings, test={"run": "id -G | grep -w 4321"})
    with servers.engine_proxy(monkeypatch, os.environ["DOCKER_HOST"]) as proxy:
        assert bisector("run").status == 0
    (asked,) = proxy.requested
    assert [(r["Driver"], r["DeviceIDs"], r["Capabilities"]) for r in asked["DeviceRequests"]] == [
        ("", ["0", "2"], [["gpu"]]),
        ("cdi", ["vendor.example/npu=all"], []),
    ]
    assert [device["PathOnHost"] for device in asked["Devices"]] == ["/dev/dri"]
    assert (asked["ShmSize"], asked["Memory"]) == (128 << 20, 1 << 30)
    assert asked["Ulimits"][1] == {"Name": "nofile", "Soft": 64, "Hard": 128}
    assert asked["GroupAdd"] == ["4321", str(os.stat("/dev/null").st_gid)]


@needs("setpriv")
@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to become another user")
@pytest.mark.parametrize("user", [None, "0"])
def test_a_user_who_is_not_root_is_left_no_files_of_root(bisector, engine, busybox, user):
    with servers.short_folder() as folder:
        (folder / "project").mkdir()
        (folder / "project/bisector.yaml").write_text(f"""
            folder: .
            container: {{image: {busybox}, network: none, user: {user or ""} }}
            driver: {{versions: [1], install: 'touch "$BISECTOR_DRIVER_DIR/lib"'}}
            build: {{run: 'mkdir -m 700 out; touch out/a "$BISECTOR_CACHE/b" "$HOME/c"'}}
            test: {{run: 'test $(id -u) = {0 if user else 4321}; {"" if user else "whoami"}'}}
        """)
        subprocess.run(["chown", "-R", "4321:4321", folder], check=True)
        socket_group = os.stat(os.environ["DOCKER_HOST"].removeprefix("unix://")).st_gid
        # It may read, but not write, what root keeps private: this Python may live there.
        become = ["setpriv", "--reuid=4321", "--regid=4321", f"--groups={socket_group}"]
        become += [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
        env = {**os.environ, "BISECTOR_HOME": str(folder / "home"), "TMPDIR": str(folder)}
        done = bisector("run", cwd=folder / "project", env=env, prefix=become)
        assert done.status == 0, done
        assert {path.lstat().st_uid for path in folder.rglob("*")} == {4321}
        assert not list((folder / "home/work").iterdir())


def test_drivers_by_dockerfile_argument(repo, bisector, busybox):
    dockerfile = f'FROM {busybox}\nARG V\nRUN [ "$V" != 2 ] && echo "$V" > /version\n'
    repo.commit({"Dockerfile": dockerfile})
    repo.recipe(
        driver={"versions": list("12345"), "verify": 'grep -x "$BISECTOR_DRIVER" /version'},
        container={
            "dockerfile": "Dockerfile",
            "args": {"V": "${BISECTOR_DRIVER}"},
            "network": "none",
        },
        test={"run": '[ "$(cat /version)" -lt 4 ]'},
    )
    done = bisector("drivers", "2", "5")
    assert done.culprit == "4"
    assert "the image does not build" in done.notes
    assert "and 3 images" in bisector.text("clean").out


def test_a_tag_that_moves_does_not_change_the_search(repo, bisector, engine, container, commits):
    repo.recipe(container=container, test={"run": f"[ -z $MOVED ] || exit 0; {CHECK}"})
    name = container["image"]
    first = engine.images.get(name).id
    bisector("commits", span(commits), "--max-runs=2")
    donor = engine.containers.create(name, "true")
    donor.commit(name, changes="ENV MOVED=1")
    donor.remove()

    done = bisector("commits", span(commits))
    assert (done.culprit, done.only["environment"]["image"]) == (commits[5], first)


def test_one_lost_connection_in_ten(repo, bisector, container, commits, monkeypatch):
    repo.recipe(container=container, build={"run": "true"}, test={"run": CHECK})
    with servers.engine_proxy(monkeypatch, os.environ["DOCKER_HOST"], lose_every=10) as proxy:
        done = bisector("commits", span(commits))
    assert proxy.lost
    assert done.culprit == commits[5]
    assert done.only["before"]["fails"] == 0
    assert "untestable" not in done.err


@needs("dockerd")
def test_the_engine_is_killed_and_restarted(
    repo, bisector, engine, busybox_tar, commits, marks, monkeypatch
):
    stall = "if grep -qx 4 number && mkdir /marks/once; then sleep 600; fi"
    repo.recipe(
        container={"image": "shell", "network": "none", "mounts": [f"{marks}:/marks"]},
        test={"run": f"{stall}; {CHECK}"},
    )
    monkeypatch.setenv("BISECTOR_RETRY_PAUSE", "2")
    with servers.short_folder() as folder:
        monkeypatch.setenv("DOCKER_HOST", address := f"unix://{folder}/docker.sock")
        with servers.dockerd(folder) as daemon:
            own = servers.connect(address)
            own.api.import_image_from_data(busybox_tar, "shell", changes=["ENV PATH=/bin"])
            process = bisector.start("commits", span(commits), "--json")
            wait_for((marks / "once").exists)
            daemon.kill()
        with servers.dockerd(folder):
            done = bisector.finish(process)
            assert not own_containers(servers.connect(address))
    assert (done.culprit, done.only["before"]["fails"]) == (commits[5], 0)
    assert "trying again" in done.err


@needs("docker")
def test_a_shell_in_the_built_point(repo, bisector, container, commits):
    repo.recipe(container=container, build={"run": "cp number built"})
    done = bisector.text("run", "--shell", "--commit", commits[3], input="pwd; cat built")
    assert (done.status, done.out) == (0, "/bisector/work/src\n3")


def test_check_names_each_fault_with_its_fix(repo, bisector, engine, container, monkeypatch):
    repo.commit()
    repo.recipe(container=container | {"devices": ["/dev/no-such"]}, test={"run": "true"})
    done = bisector.text("check")
    assert done.status == 0
    assert "no /dev/no-such; load its kernel driver" in done.out
    assert f"{container['image']} is here" in done.out

    assert bisector.text("check", f"--image=127.0.0.1:{free_port()}/gone").status == 3
    monkeypatch.setenv("DOCKER_HOST", f"unix://{repo.path}/no.sock")
    done = bisector.text("check")
    assert done.status == 3
    assert "Start Docker" in done.out


@needs("podman", "runc")
@pytest.mark.skipif(os.getuid() != 0, reason="needs root")
def test_podman(repo, bisector, busybox_tar, commits, marks, monkeypatch):
    with servers.short_folder() as folder:
        (folder / "containers.conf").write_text(
            '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n'
            '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\nruntime = "runc"\n'
            "exit_command_delay = 2\n"
        )
        monkeypatch.setenv("CONTAINERS_CONF", str(folder / "containers.conf"))
        monkeypatch.setenv("DOCKER_HOST", address := f"unix://{folder}/podman.sock")
        podman = ["podman", "--storage-driver=vfs"]
        podman += [f"--{name}={folder}/{name}" for name in ("root", "runroot", "tmpdir")]
        load = ["import", "--quiet", "--change", "ENV PATH=/bin", "-", "localhost/shell"]
        subprocess.run([*podman, *load], input=busybox_tar, check=True)
        repo.recipe(
            container={"image": "localhost/shell", "network": "none", "mounts": [f"{marks}:/m"]},
            build={"run": "cp state /installed; ls /run/.containerenv >> /m/podman"},
            test={"run": ". /installed"},
        )
        with servers.running(*podman, "system", "service", "--time=0", address):
            client = servers.connect(address)
            assert bisector("commits", span(commits[3:7])).culprit == commits[5]
            assert not own_containers(client)
    assert lines(Path(marks, "podman"))
