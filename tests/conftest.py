import io
import os
import shutil
import tarfile
from contextlib import ExitStack
from functools import partial

import docker
import pytest
import wheels
from support import BUSYBOX, DEBIAN, Bisector, Repo, wait_for


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Where everything is meant to be installed, a skipped test is a failure."""
    report = yield
    if report.skipped and os.environ.get("BISECTOR_TEST_EVERYTHING"):
        report.outcome = "failed"
        report.longrepr = f"skipped, though BISECTOR_TEST_EVERYTHING is set: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def own_world(tmp_path, monkeypatch):
    """No test sees the user's home, git settings, engine, credentials or machine-wide locks."""
    (tmp_path / "tmp").mkdir()
    settings = {
        "BISECTOR_HOME": tmp_path / "home",
        "BISECTOR_RETRY_PAUSE": "0.01",
        "TMPDIR": tmp_path / "tmp",
        "DOCKER_HOST": f"unix://{tmp_path}/no.sock",
        "DOCKER_CONFIG": tmp_path / "docker",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PIP_COMPILE": "0",  # most of what pip installs is never imported
        "MARKS": tmp_path / "marks",
    }
    for role in ("AUTHOR", "COMMITTER"):
        settings |= {f"GIT_{role}_NAME": "Test Author", f"GIT_{role}_EMAIL": "test@example.com"}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    ours = "GITHUB_STEP_SUMMARY", "BISECTOR_CACHE_LIMIT", "PYTHONDONTWRITEBYTECODE"
    for name in (*ours, "PYTEST_XDIST_WORKER"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def marks(tmp_path):
    """$MARKS: a folder where steps leave traces of what they did."""
    (tmp_path / "marks").mkdir()
    return tmp_path / "marks"


@pytest.fixture
def users_site(tmp_path, monkeypatch):
    """The site-packages of an active environment."""
    return wheels.activate_new_environment(tmp_path / "venv", monkeypatch)


@pytest.fixture
def publish(tmp_path, monkeypatch, users_site):
    """Puts a wheel on the only index that pip knows."""
    wheels.use_index(tmp_path / "index", monkeypatch)
    return partial(wheels.write_wheel, tmp_path / "index")


@pytest.fixture
def stack():
    with ExitStack() as until_the_test_ends:
        yield until_the_test_ends


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "project")


@pytest.fixture
def bisector(repo):
    command = Bisector(repo.path)
    yield command
    command.kill_all()


@pytest.fixture
def engine(monkeypatch):
    address = os.environ.get("BISECTOR_TEST_ENGINE")
    if not address:
        pytest.skip("BISECTOR_TEST_ENGINE names no Docker engine")
    monkeypatch.setenv("DOCKER_HOST", address)
    client = docker.DockerClient(address)
    yield client
    client.close()


@pytest.fixture(scope="session")
def busybox_tar():
    """A root file system with nothing but a shell and its applets."""
    program = shutil.which("busybox") or pytest.skip("needs busybox-static")
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.add(os.path.realpath(program), "bin/busybox")
        for applet in os.popen(f"{program} --list").read().split():
            if applet != "busybox":
                link = tarfile.TarInfo(f"bin/{applet}")
                link.type, link.linkname = tarfile.SYMTYPE, "busybox"
                archive.addfile(link)
    return buffer.getvalue()


@pytest.fixture
def busybox(engine, busybox_tar, tmp_path):
    """An image under a name of this test's own."""
    name = f"{BUSYBOX}-{os.urandom(4).hex()}"
    engine.api.import_image_from_data(busybox_tar, repository=name, changes=["ENV PATH=/bin"])
    return name


@pytest.fixture
def debian(engine):
    if os.environ.get("BISECTOR_TEST_EVERYTHING"):  # CI builds it while the first tests run
        wait_for(lambda: engine.images.list(DEBIAN), seconds=480, pause=1)
    if not engine.images.list(DEBIAN):
        pytest.skip(f"needs the image {DEBIAN}: see docs/contributing.md")
    return DEBIAN


@pytest.fixture
def clang():
    """A release that compiles recipes/clang/fold.c rightly, and one that does not."""
    if not (shutil.which("clang-14") and shutil.which("clang-16")):
        pytest.skip("needs Clang 14 and 16")
    return "clang-14 -O2", "clang-16 -O2"
