"""Each template finds a planted culprit. Only vendors' images, packages and devices stand in."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import servers
import yaml
from support import Repo, needs, span

SETUP = 'from setuptools import setup\nsetup(name="lib", version="1", py_modules=["lib"])'
PYTHON_PROJECT = {
    "setup.py": SETUP,
    "lib.py": "def driver(): return open('/usr/share/driver').read().strip()",
    "tests/test_a.py": "import lib\ndef test_it(): assert lib.driver() != 'buggy'",
}
APT = ("dpkg-deb", "dpkg-scanpackages")


@pytest.fixture
def proxy(engine, monkeypatch):
    with servers.engine_proxy(monkeypatch, os.environ["DOCKER_HOST"]) as proxy:
        yield proxy


@pytest.fixture
def start(repo, bisector, debian):
    """`bisector init` and `check`. The recipe is then fitted to this machine, as a user would."""

    def start(template, fit):
        assert bisector.text("init", template).status == 0
        checked = bisector.text("check")
        assert checked.status == 0, checked.out
        recipe = yaml.load((repo.path / "bisector.yaml").read_text(), yaml.BaseLoader)
        if "container" in recipe:
            recipe["container"]["network"] = "host"
            recipe["container"].setdefault("args", {})["BASE"] = debian
        recipe.setdefault("build", {})["confirm"] = False  # the proof is not the template's work
        fit(recipe)
        repo.recipe(**recipe)

    return start


@pytest.fixture
def vendor_image(engine, debian, tmp_path):
    """An image that has one more file than the stand-in."""

    def make(tag, path, content):
        donor = engine.containers.run(
            debian,
            ["sh", "-c", 'echo "$1" > "$0"', path, content],
            network_mode="none",
            detach=True,
        )
        donor.wait()
        donor.commit("bisector-test/vendor", tag)
        donor.remove()
        return f"bisector-test/vendor:{tag}"

    return make


def publish_packages(folder, packages, indexes):
    """An apt repository. `packages` maps "name=version" to the files that it installs."""
    for pin, files in packages.items():
        name, version = pin.split("=")
        control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nDescription: stand-in\n"
        for path, content in {"DEBIAN/control": control + "Maintainer: none\n", **files}.items():
            (folder / pin / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / pin / path).write_text(content)
        subprocess.run(["dpkg-deb", "--build", pin, "."], cwd=folder, check=True)
    listing = subprocess.check_output(["dpkg-scanpackages", "--multiversion", "."], cwd=folder)
    for index in indexes:
        (folder / index).parent.mkdir(parents=True, exist_ok=True)
        (folder / index).write_bytes(listing)


def test_init_lists_suggests_and_overwrites_nothing(repo, bisector):
    repo.write({"CMakeLists.txt": "project(a)"})
    assert "bisector init gcc-cmake" in bisector.text("init").out
    assert "did you mean cudnn?" in bisector.text("init", "cudn").err
    repo.write({"bisector.yaml": "mine"})
    assert bisector.text("init", "cudnn").status == 2
    assert (repo.path / "bisector.yaml").read_text() == "mine"


@needs(*APT, "gpg")
@pytest.mark.slow
def test_intel_gpu(repo, bisector, start, proxy, engine, debian, tmp_path, stack):
    """With the setuptools of Ubuntu 22.04, and a project that has only pyproject.toml."""
    project = '[project]\nname = "lib"\nversion = "1"'
    test = PYTHON_PROJECT["tests/test_a.py"]
    repo.commit(
        {"pyproject.toml": project, "src/lib.py": PYTHON_PROJECT["lib.py"], "tests/test_a.py": test}
    )
    pip = {"PIP_CERT": "/etc/ssl/certs/ca-certificates.crt", "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    downgrade = "python3 -m pip install setuptools==59.6.0"
    donor = engine.containers.run(
        debian, downgrade, environment=pip, network_mode="host", detach=True
    )
    assert donor.wait()["StatusCode"] == 0, donor.logs()
    donor.commit("bisector-test/vendor", "jammy")
    donor.remove()
    site, fake_dri = tmp_path / "site", tmp_path / "dri"
    (fake_dri / "by-path").mkdir(parents=True)
    (fake_dri / "renderD128").touch()

    def fit(recipe):
        packages = {}
        for release, row in recipe["driver"]["versions"].items():
            for pin in f"{row['RUNTIME']} {row['COMPILER']}".replace("*", f"1.{release}").split():
                state = "buggy" if release == "803.29" else "good"
                packages[pin] = {"usr/share/driver": state} if pin.startswith("libigc1") else {}
        packages = {pin: files for pin, files in packages.items() if "1.17.6-950" not in pin}
        machine = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
        index, suites = f"unified/binary-{machine}/Packages", ("jammy", "jammy/lts/2350")
        publish_packages(site / "ubuntu", packages, [f"dists/{s}/{index}" for s in suites])
        for suite in suites:
            sign(site, site / "ubuntu/dists" / suite, index)
        container = recipe["container"]
        container["args"]["BASE"] = "bisector-test/vendor:jammy"
        container["args"]["REPOSITORY"] = stack.enter_context(servers.file_server(site))
        for key in ("groups", "mounts"):
            container[key] = [each.replace("/dev/dri", str(fake_dri), 1) for each in container[key]]

    start("intel-gpu", fit)
    done = bisector("drivers", "803.29", "950.13")
    assert (done.culprit, done.only["change"]) == ("914.33", "fixed")
    assert "950.13, cannot be tested: the image does not build" in done.notes
    assert [device["PathOnHost"] for device in proxy.requested[-1]["Devices"]] == ["/dev/dri"]
    assert proxy.requested[-1]["GroupAdd"] == [str(os.getgid())]
    assert "add it under `driver`" in bisector("drivers", "821.35", "914.27").err


def sign(site, suite, index):
    digest = subprocess.check_output(["sha256sum", index], cwd=suite, text=True).split()[0]
    release = (
        f"Date: Mon, 01 Jan 2024 00:00:00 UTC\nComponents: unified\n"
        f"SHA256:\n {digest} {(suite / index).stat().st_size} {index}\n"
    )
    with servers.short_folder() as home:
        gpg = ["gpg", "--homedir", home, "--batch", "--passphrase=", "--armor"]
        subprocess.run([*gpg, "--quick-generate-key", "stand-in", "ed25519"], check=True)
        (suite / "InRelease").write_bytes(
            subprocess.check_output([*gpg, "--clearsign"], input=release.encode())
        )
        with (site / "intel-graphics.key").open("ab") as keys:
            keys.write(subprocess.check_output([*gpg, "--export"]))
        subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=True)


# What Bazel would download for any cc_test, in its smallest form.
BAZEL_DOWNLOADS = {
    "rules_cc/cc/defs.bzl": "".join(
        f"def {rule}(**settings): native.{rule}(**settings)\n"
        for rule in ("cc_binary", "cc_library", "cc_test", "cc_toolchain", "cc_toolchain_suite")
    ),
    "rules_cc/cc/BUILD": "",
    "remote_coverage_tools/BUILD": "".join(
        f'sh_binary(name = "{tool}", srcs = ["tool.sh"], visibility = ["//visibility:public"])\n'
        for tool in ("coverage_report_generator", "lcov_merger")
    ),
    "remote_coverage_tools/tool.sh": "#!/bin/sh",
    "rules_java/java/defs.bzl": "".join(
        f"def {rule}(**settings): native.{rule}(**settings)\n"
        for rule in ("java_binary", "java_import", "java_library", "java_runtime", "java_toolchain")
    ),
    "rules_java/java/BUILD": "",
}
EXTERNAL = sorted({path.partition("/")[0] for path in BAZEL_DOWNLOADS})
BAZEL_PROJECT = {
    **BAZEL_DOWNLOADS,
    **{f"{name}/WORKSPACE": "" for name in EXTERNAL},
    "WORKSPACE": "".join(f'local_repository(name = "{n}", path = "{n}")\n' for n in EXTERNAL),
    ".bazelrc": "build --experimental_repository_disable_download",
    "BUILD": 'cc_test(name = "tests", srcs = ["a.cc"], linkopts = ["-lgtest", "-lgtest_main"])',
    "a.cc": "#include <cudnn.h>\n#include <gtest/gtest.h>\n"
    "TEST(Conv, Matches) { EXPECT_LT(MINOR, 3); }",
}


@needs(*APT)
@pytest.mark.slow
def test_cudnn(repo, bisector, start, proxy, vendor_image, tmp_path, stack):
    repo.commit(BAZEL_PROJECT)

    def fit(recipe):
        packages = {}
        for version in recipe["driver"]["versions"]:
            header = {"usr/include/cudnn.h": f"#define MINOR {version.split('.')[1]}"}
            holder = "headers" if version.startswith("9.10") else "dev"
            packages |= {f"libcudnn9{part}-cuda-12={version}": {} for part in ("", "-dev")}
            packages[f"libcudnn9-{holder}-cuda-12={version}"] = header
        recipe["driver"]["versions"] = ["9.2.1.18-1", "9.10.2.21-1"]
        publish_packages(tmp_path / "site", packages, ["Packages"])
        source = (
            f"deb [trusted=yes] {stack.enter_context(servers.file_server(tmp_path / 'site'))} /"
        )
        recipe["container"]["args"]["BASE"] = vendor_image("cudnn", "/etc/apt/sources.list", source)

    start("cudnn", fit)
    done = bisector("drivers", "9.2.1.18-1", "9.10.2.21-1", "Conv.*")
    assert (done.culprit, done.only["test"]) == ("9.10.2.21-1", "Conv.Matches")
    (gpus,) = proxy.requested[-1]["DeviceRequests"]
    assert (gpus["Count"], gpus["Capabilities"]) == (-1, [["gpu"]])


def test_cuda_pytest(repo, bisector, start, proxy, vendor_image):
    repo.commit(PYTHON_PROJECT | {"waives.txt": "tests/test_a.py::test_it SKIP (wrong results)"})

    def fit(recipe):
        recipe["driver"]["versions"] = ["12.6.1", "12.6.2"]
        vendor_image("12.6.1", "/usr/share/driver", "buggy")
        vendor_image("12.6.2", "/usr/share/driver", "good")
        recipe["container"]["args"]["BASE"] = "bisector-test/vendor:${BISECTOR_DRIVER}"

    start("cuda-pytest", fit)
    assert bisector("drivers", "12.6.1", "12.6.2", "--tests-from=waives.txt").culprit == "12.6.2"
    asked = proxy.requested[-1]
    assert (asked["DeviceRequests"][0]["Count"], asked["IpcMode"]) == (-1, "host")
    assert {"Name": "memlock", "Soft": -1, "Hard": -1} in asked["Ulimits"]


HANGS = """
import os, pathlib, time

def test_it():
    if "hang" in pathlib.Path("build/kernel").read_text():
        os.makedirs("generated/watcher", exist_ok=True)
        pathlib.Path("generated/watcher/watcher.log").write_text("core 1 is stuck")
        time.sleep(600)
"""


@pytest.mark.slow
def test_tenstorrent(repo, bisector, start, proxy, marks, tmp_path, monkeypatch):
    files = {"CMakeLists.txt": "project(a NONE)\nconfigure_file(kernel kernel)", "test_a.py": HANGS}
    commits = repo.line(2, lambda n: files | {"kernel": "hang" if n == 2 else "fine"})
    tools = Repo(tmp_path / "tools")
    tools.write({"tt-smi": '#!/bin/sh\necho "$@" >> "$MARKS/tt-smi"'})
    monkeypatch.setenv("PATH", f"{tools.path}:{os.environ['PATH']}")

    def fit(recipe):
        recipe["container"]["mounts"] = [f"{marks}:/dev/hugepages-1G"]
        recipe["test"]["timeout"] = "8s"

    start("tenstorrent", fit)
    done = bisector("commits", span(commits))
    assert (done.culprit, done.only["signature"]) == (commits[2], "timeout")
    assert (marks / "tt-smi").read_text().startswith("-r\n")
    assert Path(done.only["logs"], "test-1/generated/watcher/watcher.log").exists()
    assert proxy.requested[-1]["Devices"][0]["PathOnHost"] == "/dev/tenstorrent"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="its compilers are for x86-64")
@pytest.mark.slow
def test_gcc_cmake(repo, bisector, start, tmp_path):
    """With a real compiler from conda-forge."""
    project = {"CMakeLists.txt": "project(a C)\nadd_executable(a a.c)"}
    program = '#include <stdio.h>\nint main() { printf("%%d\\n", %d); }'
    commits = repo.line(2, lambda n: project | {"a.c": program % (n == 2)})
    tests = Repo(tmp_path / "regression-tests")
    tests.commit({"test_a.sh": '[ "$("$BUILD/a")" = 0 ]', "test_gpu.sh": "exit 100"})

    def fit(recipe):
        recipe["test"]["repo"] = str(tests.path)
        recipe["env"]["MAMBA_SSL_VERIFY"] = "/etc/ssl/certs/ca-certificates.crt"

    start("gcc-cmake", fit)
    results = bisector(
        "commits", span(commits), "test_a.sh", "test_gpu.sh", "--driver=7.5.0"
    ).by_test
    assert results["test_a.sh"]["culprit"] == commits[2]
    assert results["test_gpu.sh"]["verdict"] == "untestable"


@needs("cmake")
def test_cmake_ctest(repo, bisector):
    project = "project(a C)\nenable_testing()\nadd_executable(a a.c)\nadd_test(runs a)"
    commits = repo.line(
        3, lambda n: {"CMakeLists.txt": project, "a.c": f"int main() {{ return {n // 2}; }}"}
    )
    assert "bisector init cmake-ctest" in bisector.text("init").out
    bisector.text("init", "cmake-ctest")
    assert bisector.text("check").status == 0
    assert bisector("commits", span(commits)).culprit == commits[2]


def test_pip_package(repo, bisector, monkeypatch):
    """With real wheels: `six` gained `ensure_str` in 1.12.0."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    test = "def test_it():\n    import lib, six\n    six.ensure_str"
    repo.commit(PYTHON_PROJECT | {"tests/test_a.py": test})
    bisector.text("init", "pip-package")
    assert bisector.text("check").status == 0
    file = repo.path / "bisector.yaml"
    recipe = file.read_text().replace("numpy", "six")
    file.write_text(recipe.replace("1.25.0, 2.3.0, 2.4.6", "1.11.0, 1.12.0, 1.16.0"))
    done = bisector("drivers", "1.11.0", "1.16.0", "--trust-ends")
    assert (done.culprit, done.only["change"]) == ("1.12.0", "fixed")
