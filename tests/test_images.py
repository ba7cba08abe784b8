"""An image or a Dockerfile that a team already has works as it does under Docker's own commands."""

import os
import shutil
import signal
from http.server import BaseHTTPRequestHandler

import psutil
import pytest
import servers
from support import CHECK, FAIL, PASS, lines, needs, outcomes, span, wait_for

from bisector.runtimes import api_client, images
from bisector.runtimes.engine import Engine

SETS_UP = """#!/bin/sh
echo started >> /marks/starts
export PATH=/opt/sdk:$PATH SDK="two
lines"
exec "$@"
"""


@pytest.fixture
def with_dockerfile(repo, busybox, marks):
    def write(steps, files=None, container=None, **sections):
        repo.commit({"Dockerfile": f"FROM {busybox}\n{steps}\n", **(files or {})})
        settings = {"dockerfile": "Dockerfile", "network": "none", "mounts": [f"{marks}:/marks"]}
        repo.recipe(container=settings | (container or {}), **sections)

    return write


@pytest.fixture(params=["BuildKit", "API"])
def builder(request, monkeypatch, tmp_path):
    if request.param == "API":  # a PATH with no client
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/git").symlink_to(shutil.which("git"))
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return request.param


@pytest.mark.parametrize("entrypoint", ['["./enter"]', '["/opt/enter", "sh", "-c"]'])
def test_steps_get_what_the_entrypoint_sets_up(bisector, with_dockerfile, marks, entrypoint):
    """Also after a hang has restarted the container, and on a build from the cache."""
    with_dockerfile(
        f"WORKDIR /opt\nCOPY enter .\nCOPY tool sdk/\nENTRYPOINT {entrypoint}",
        {"enter": SETS_UP, "tool": '#!/bin/sh\n[ "$SDK" = "two\nlines" ]'},
        {},
        env={"PATH": "/more:${PATH}"},
        build={"run": "tool; touch /installed"},
        test={"run": 'tool; ls /installed; [ "$1" = quick ] || sleep 600', "timeout": "1s"},
    )
    assert outcomes(bisector("run", "hangs", "quick")) == {"hangs": "timeout", "quick": "pass"}
    done = bisector("run", "quick")
    assert (done.status, done.builds, len(lines(marks / "starts"))) == (0, 0, 3)


@pytest.mark.parametrize(("setting", "status"), [(None, 0), (False, 0), (True, 2)])
def test_an_entrypoint_that_is_a_program(bisector, with_dockerfile, setting, status):
    steps = 'ENTRYPOINT ["echo", "usage:"]'
    with_dockerfile(steps, container={"entrypoint": setting}, test={"run": "true"})
    done = bisector.text("run")
    assert done.status == status
    assert ("ENTRYPOINT, echo usage:, was skipped" in done.err) == (setting is None)
    assert ("did not run the command" in done.err and "skipped" not in done.err) == bool(setting)
    assert ("usage:" in done.err) == (setting is not False)


@needs("docker")
def test_buildkit_syntax(bisector, with_dockerfile, builder):
    steps = "RUN --mount=type=bind,target=/context cp /context/data /data"
    with_dockerfile(steps, {"data": "x"}, test={"run": "grep x /data"})
    for done in (bisector.text("check"), bisector.text("run")):
        assert done.status == (0 if builder == "BuildKit" else 2), done
        assert ("install the `docker` command" in done.out + done.err) == (builder == "API")


def test_a_silent_step_obeys_the_timeout_and_signals(bisector, with_dockerfile, builder):
    with_dockerfile("RUN sleep 617", build={"timeout": "2s"}, test={"run": "true"})
    assert "ran out of build.timeout" in bisector("run").only["excerpt"]

    def is_sleeping():
        return any(p.info["cmdline"] == ["sleep", pause] for p in psutil.process_iter(["cmdline"]))

    pause = str(os.getpid() + 1000)
    with_dockerfile(f"RUN sleep {pause}", test={"run": "true"})
    process = bisector.start("run")
    wait_for(is_sleeping, pause=0.1)
    process.send_signal(signal.SIGTERM)
    assert bisector.finish(process).status == 130
    wait_for(lambda: not is_sleeping(), pause=0.1)


class Denying(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/v2/" else 403)
        self.send_header("Content-Type", "application/json")
        self.send_header("Docker-Distribution-API-Version", "registry/2.0")
        self.end_headers()
        self.wfile.write(b'{"errors": [{"code": "DENIED", "message": "not for you"}]}')

    do_HEAD = do_GET


@pytest.mark.parametrize("key", ["image", "dockerfile"])
def test_a_denied_pull_is_a_fault(repo, bisector, engine, stack, key):
    name = stack.enter_context(servers.web_server(Denying)).removeprefix("http://") + "/team/ci"
    repo.commit({"Dockerfile": f"FROM {name}"})
    repo.recipe(container={key: name if key == "image" else "Dockerfile"}, test={"run": "true"})
    assert bisector("watch", "--state=state").status == 3


def test_an_error_with_only_its_details(monkeypatch, capsys):
    """As Moby is to send its streams."""
    events = [
        {"status": "Downloading", "progressDetail": {"current": 1}},
        {"errorDetail": {"message": "no space"}},
    ]
    monkeypatch.setattr(api_client, "_events", lambda _: events)
    assert (api_client._follow({}), capsys.readouterr().out) == ("no space", "")


def test_a_name_with_docker_io_keeps_its_digest(engine, monkeypatch):
    ours, digest = Engine(), "debian@sha256:" + "0" * 64
    found = {"Id": "sha256:1", "RepoDigests": ["other@sha256:2", digest]}
    monkeypatch.setattr(ours.api, "inspect_image", lambda _: found)
    assert images.inspect(ours, "docker.io/library/debian:12").digest == digest


def test_git_trusts_the_checkout_for_another_user(repo, bisector, debian):
    repo.commit()
    test = "git describe --always; python3 -c 'import getpass; getpass.getuser()'"
    repo.recipe(container={"image": debian, "network": "none", "user": 4321}, test={"run": test})
    assert bisector("run").only["outcome"] == "pass"


def test_a_switch_of_the_hosts_driver_restarts_the_container(repo, bisector, busybox, marks):
    """A mounted file stands in for the libraries that NVIDIA's runtime mounts."""
    (marks / "lib").write_text("0")
    repo.commit()
    repo.recipe(
        driver={"versions": [1, 2, 3, 4]},
        container={"image": busybox, "network": "none", "mounts": [f"{marks}/lib:/lib/driver"]},
        hooks={"activate_driver": 'cd "$MARKS"; echo $BISECTOR_DRIVER > new; mv new lib'},
        build={"run": "touch /built", "per_driver": False},
        test={"run": "ls /built; [ $(cat /lib/driver) -lt 3 ]"},
    )
    assert bisector("drivers", "1", "4").culprit == "3"


def test_a_cross_build_is_tested_on_a_board(repo, bisector, busybox, marks):
    """The script that reaches it is on the host, and every third connection fails."""
    commits = repo.states((3, PASS), (3, FAIL))
    board = (
        f'echo >> "$MARKS/tries"; [ $(($(wc -l < "$MARKS/tries") % 3)) != 0 ] || exit 255; {CHECK}'
    )
    repo.recipe(
        container={"image": busybox, "network": "none"},
        build={"run": 'ls /.dockerenv; cp state "$BISECTOR_SCRATCH"'},
        test={"run": f'cd "$BISECTOR_SCRATCH"; {board}', "on_host": True, "fault_codes": [255]},
    )
    done = bisector("commits", span(commits))
    assert (done.culprit, done.only["before"]["fails"]) == (commits[3], 0)
    assert "exit 255" in done.err
    repo.recipe(test={"run": "exit 255", "fault_codes": [255]})
    assert bisector("commits", span(commits)).status == 3


def test_a_builder_that_keeps_its_images(repo, bisector, with_dockerfile, busybox, monkeypatch):
    """A stand-in for the client: a real container builder would need BuildKit's image."""
    client = f"""#!/bin/sh
        [ "$1" != --version ] || echo Docker version 28.2.2
        for word; do case $word in --tag=*) tag=${{word#*=}};; --load) load=yes;; esac; done
        [ -z "$load" ] || exec {shutil.which("docker")} tag {busybox} "$tag"
    """
    with_dockerfile("", {"bin/docker": client}, test={"run": "true"})
    monkeypatch.setenv("PATH", str(repo.path / "bin"), prepend=":")
    assert bisector("run").status == 0
