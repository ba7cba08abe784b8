"""`bisector env`, with real pip and an index of our own."""

import re
import sys
import venv
from pathlib import Path

import pytest
import wheels
from support import fails_at_rate, lines

QUIET = {f"SETTING_{number}": 0 for number in range(14)}
QUICKLY = "--min-rate=1", "--trust-ends"


@pytest.fixture
def env(repo, bisector):
    repo.commit()

    def search(good, bad, *options):
        repo.write({"good.txt": "\n".join(good), "bad.txt": "\n".join(bad)})
        return bisector("env", "good.txt", "bad.txt", *options)

    return search


def settings(value, **more):
    return [f"{name}={each}" for name, each in sorted((dict.fromkeys(QUIET, value) | more).items())]


def test_one_variable_among_many(env):
    done = env(settings(0), settings(1, NCCL_P2P_DISABLE=1), '--run=[ -z "$NCCL_P2P_DISABLE" ]')
    assert (done.culprit, done.only["axis"], done.only["needs"]) == (
        "NCCL_P2P_DISABLE=1",
        "env",
        [],
    )
    assert done.builds <= 4 + 4


def test_a_pair_of_variables_and_resuming(env, bisector):
    lists = settings(0), settings(1), "--run=[ $SETTING_2$SETTING_7 != 11 ]"
    first = env(*lists, "--max-runs=5")
    assert first.only["verdict"] == "undecided"
    done = env(*lists)
    assert (done.culprit, done.only["needs"]) == ("SETTING_7=1", ["SETTING_2=1"])
    assert done.report["id"] == first.report["id"]
    assert bisector.as_printed(done.only["reproduce"]).only["outcome"] == "fail"


def test_a_needed_variable_stays_text_in_markdown(env, bisector):
    env(["A=0", "B=0"], ["A=<b>@all", "B=1"], '--run=[ "$A" = 0 ] || [ "$B" = 0 ]')
    assert (
        "`A=<b>@all`" in re.search("Needs.*", bisector.text("report", "--format=markdown").out)[0]
    )


def test_a_variable_that_is_gone_is_not_inherited(env, monkeypatch):
    monkeypatch.setenv("LICENSE_SERVER", "mine")
    done = env(settings(0, LICENSE_SERVER="a"), settings(1), '--run=[ "$LICENSE_SERVER" ]', "-j3")
    assert done.only["summary"] == "broke without LICENSE_SERVER=a"


def test_a_flaky_failure(env, marks):
    run = f"[ $SETTING_5 = 1 ] || exit 0\n{fails_at_rate(30)}"
    done = env(settings(0), settings(1), "--run", run, "--confidence=0.999")
    assert (done.culprit, done.only["needs"]) == ("SETTING_5=1", [])


def test_a_secret_stays_out_of_the_report(env):
    done = env(
        ["HF_TOKEN=hf_oldoldold"], ["HF_TOKEN=hf_newnewnew"], "--run=echo $HF_TOKEN | grep -q old"
    )
    assert done.culprit == "HF_TOKEN=***"
    assert "newnew" not in done.out + done.err


def test_a_possible_secret_in_a_list_is_hidden_and_a_bundle_warns_of_it(env, bisector, tmp_path):
    key = "DEPLOY_KEY=q7x2-kz91-same"
    done = env([key, "A=1"], [key, "A=2"], "--run=echo $DEPLOY_KEY; [ $A = 1 ]")
    assert (done.culprit, done.only["excerpt"]) == ("A=2", "***")
    assert "kz91" not in done.out + done.err
    printed = bisector.text("report", "--bundle", tmp_path / "bundle").out
    assert re.search(r"lists/\S+ seems to hold a secret", printed)


def test_the_name_of_a_pass_is_no_secret(env):
    guilty = "LLVM_PASS=AggressiveInstCombinePass"
    assert env(["LLVM_PASS=DCE"], [guilty], "--run=[ $LLVM_PASS = DCE ]").culprit == guilty


def test_a_package_its_release_and_a_mix_that_cannot_be(env, publish):
    """The new `app` breaks with the old `web`, in the same way, but says that it needs the new."""
    for version in "12345":
        publish("Web_Kit", version, f"BUG = {version >= '3'}")
    for version in "12":
        publish("middle", version)
    publish("app", "1")
    publish("app", "2", "import Web_Kit; assert Web_Kit.VERSION > '1'", ["web-kit>=2"])
    good, bad = ["app==1", "middle==1", "Web_Kit==1"], ["app==2", "middle==2", "web.kit==5"]
    done = env(good, bad, "--run=python -c 'import app, Web_Kit; assert not Web_Kit.BUG'")
    assert (done.culprit, done.only["needs"]) == ("web-kit==3", [])


def test_a_removed_package_that_the_user_has(env, publish):
    for name, version in (("yaml", "1"), ("other", "1"), ("other", "2")):
        publish(name, version)
    done = env(
        ["other==1", "yaml==1", "-e ."], ["other==2", "-e ."], "--run=python -c 'import yaml'"
    )
    assert done.culprit == "without yaml==1"
    assert "not from an index: -e ." in done.notes


def test_a_mix_that_does_not_import_is_not_guilty(env, publish):
    """Neither declares that it needs the other."""
    publish("a", "1")
    publish("a", "2", "from b import NEW")
    publish("b", "1")
    publish("b", "2", "NEW = 1")
    publish("c", "1", "BUG = 0")
    publish("c", "2", "BUG = 1")
    lists = ([f"{name}=={version}" for name in "abc"] for version in "12")
    assert env(*lists, "--run=python -c 'import a, c; assert not c.BUG'").culprit == "c==2"


def test_a_list_with_libraries_and_scripts_beside_its_packages(repo, bisector, publish):
    files = {"tbb-1.data/data/lib/libtbb.so": "", "tbb-1.data/scripts/jp.py": "#!python\nprint()"}
    publish("tbb", "1", files=files)
    repo.commit({"list.txt": "tbb==1"})
    run = '--run=cd "$VIRTUAL_ENV"; ls bin/jp.py lib/libtbb.so'
    assert bisector("run", "--env=list.txt", run).status == 0


def test_a_pin_that_no_index_has(env, publish):
    publish("torch", "2.1")
    done = env(["torch==2.1"], ["torch==2.2+cu121"], "--run=true")
    assert done.status == 2
    assert "bad.txt does not install" in done.err
    assert "PIP_EXTRA_INDEX_URL" in done.err


def test_any_other_list_goes_to_driver_install(repo, env, marks):
    def dpkg(**versions):
        rows = (
            f"ii  {name}:amd64  {version}  amd64  A library" for name, version in versions.items()
        )
        return ["Desired=Unknown/Install", "||/ Name  Version", "+++-====", *rows]

    lists = dpkg(igc=1, gmm=1, ze=1, same=1), dpkg(igc=2, gmm=2, ze=2, same=1)
    assert "install $BISECTOR_ENV_FILE" in env(*lists, "--run=true").err
    install = 'cp "$BISECTOR_ENV_FILE" "$BISECTOR_DRIVER_DIR/list"'
    install += '; grep -c . "$BISECTOR_ENV_FILE" >> "$MARKS/sizes"'
    repo.recipe(
        driver={"install": install}, test={"run": 'grep "gmm:amd64  1" "$BISECTOR_DRIVER_DIR/list"'}
    )
    assert env(*lists).culprit == "ii gmm:amd64 2 amd64 A library"
    assert set(lines(marks / "sizes")) == {"4"}


def test_the_one_flag_of_a_variable(env, bisector):
    good = ["XLA_FLAGS=--xla_a=0 --xla_keep", "B=0"]
    bad = ["XLA_FLAGS='--xla_a=1 --xla_keep --xla_b=1 --xla_c=1'", "B=1"]
    done = env(good, bad, '--run=! echo "$XLA_FLAGS" | grep -e "keep --xla_b=1"', *QUICKLY)
    assert (done.culprit, done.only["needs"]) == ("XLA_FLAGS=--xla_b=1", [])
    assert bisector.as_printed(done.only["reproduce"]).only["outcome"] == "fail"
    saved = re.search(r"--env (\S+)", done.only["reproduce"])[1]
    assert Path(saved).read_text() == "XLA_FLAGS=--xla_a=0 --xla_keep --xla_b=1\nB=0\n"


def test_two_flags_and_a_variable_that_is_gone(env, bisector, monkeypatch):
    monkeypatch.setenv("SAFE", "1")
    run = '--run=[ "$SAFE" ] || case "$CFLAGS" in *-O3*"-mllvm -gvn"*) false; esac'
    bad = ["CFLAGS=-O3 -g -mllvm -licm -mllvm -gvn"]
    done = env(["SAFE=1", "CFLAGS=-O2"], bad, run, *QUICKLY)
    assert done.culprit == "CFLAGS=-mllvm -gvn"
    assert done.only["needs"] == ["CFLAGS=-O3", "without SAFE=1"]
    assert bisector.as_printed(done.only["reproduce"]).only["outcome"] == "fail"


def test_variables_with_a_package_as_the_driver(env, publish):
    for version in "12":
        publish("jit", version)
    run = "--run=python -c \"import jit; assert jit.VERSION + '$FAST' != '11'\""
    done = env(["FAST=0"], ["FAST=1"], run, "--package=jit", "--driver=1", *QUICKLY)
    assert (done.culprit, done.only["driver"]) == ("FAST=1", "1")


def test_a_log_gets_what_its_packages_need(env, bisector, publish):
    for version in "12":
        publish("lib", version, "import helper", ["helper", "extra; extra == 'more'"])
        publish("helper", version)
    publish("jit", "1", requires=["lib"])
    logs = ([f"2025-01-01T00:00:00.0Z Successfully installed lib-{v}"] for v in "12")
    run = "--run=python -c \"import jit, lib; assert lib.VERSION == '1'\""
    assert env(*logs, run, "--package=jit", *QUICKLY).culprit == "lib==2"


def test_a_needed_package_that_is_gone_stays_away(env, bisector, publish):
    publish("app", "1", "import fast", ["fast"])
    publish("fast", "1")
    done = env(["app==1", "fast==1"], ["app==1"], "--run=python -c 'import app'", *QUICKLY)
    assert done.culprit == "without fast==1"
    assert bisector.as_printed(done.only["reproduce"]).only["outcome"] == "fail"


def test_constraints_and_relative_links(repo, env, bisector, publish):
    (folder := repo.path / "lists/wheels").mkdir(parents=True)
    wheels.write_wheel(folder, "app", "1", "import lib; assert lib.VERSION < '2'", ["lib"])
    for version in "123":
        wheels.write_wheel(folder, "lib", version)
    repo.write({"lists/base.txt": "--pre\n--only-binary :all:\n-f wheels\napp>=1"})
    repo.write({"old.txt": "lib==1\nunused==1", "new.txt": "lib==3\nunused==2"})
    lists = (["-r lists/base.txt", f"-c {name}.txt"] for name in ("old", "new"))
    done = env(*lists, "--run=python -c 'import app'", *QUICKLY)
    assert done.culprit == "lib==2"
    assert bisector.as_printed(done.only["reproduce"]).only["outcome"] == "fail"


@pytest.mark.parametrize("where", ["list", "variable"])
def test_uv_looks_in_both_indexes(repo, bisector, tmp_path, monkeypatch, where):
    """The extra index has the name, but not the version. This Python has no pip."""
    wheels.use_index(tmp_path / "main", monkeypatch)
    for name in ("PIP_NO_INDEX", "PIP_FIND_LINKS"):
        monkeypatch.delenv(name)
    (tmp_path / "extra").mkdir()
    for index, name, version in (("main", "lib", "2"), ("extra", "lib", "1"), ("extra", "a", "1")):
        wheels.write_wheel(tmp_path / index, name, version)
        wheels.write_pages(tmp_path / index)
    venv.create(tmp_path / "venv", symlinks=True)
    (tmp_path / "venv/bin/uv").symlink_to(Path(sys.executable).with_name("uv"))
    monkeypatch.setenv("PATH", str(tmp_path / "venv/bin"), prepend=":")
    monkeypatch.setenv("UV_INDEX_URL", (tmp_path / "main").as_uri())
    extra, listed = (tmp_path / "extra").as_uri(), "lib==2\na==1\n"
    if where == "list":
        listed += f"--extra-index-url {extra}"
    else:
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra)
    repo.commit({"list.txt": listed})
    run = "--run=python -c 'import a, lib'; grep -x uv $VIRTUAL_ENV/lib/*/*/lib-2*/INSTALLER"
    assert bisector("run", "--env=list.txt", run).only["outcome"] == "pass"


def test_markers_are_those_of_the_container(repo, bisector, engine, debian, publish, tmp_path):
    """The recipe's Python says that it runs on another kernel than ours."""
    fake = "import platform; platform.release = lambda: '0.1'"
    python = f'#!/bin/sh\n[ "$1" = -I ] && set -- -c "{fake}\n$3"\nexec /usr/bin/python3 "$@"'
    (tmp_path / "index/python3").write_text(python)
    (tmp_path / "index/python3").chmod(0o755)
    for version in "12":
        publish("lib", version)
    marked = "lib==1; platform_release == '0.1'\nlib==2; platform_release != '0.1'"
    repo.commit({"list.txt": marked})
    repo.recipe(
        container={"image": debian, "network": "none", "mounts": [f"{tmp_path}/index:/index"]},
        env={"PATH": "/index:/usr/bin", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/index"},
        test={"run": "python -c \"import lib; assert lib.VERSION == '1'\""},
    )
    assert bisector("run", "--env=list.txt").only["outcome"] == "pass"


@pytest.mark.parametrize("cause", ["package", "system"])
def test_two_images(repo, bisector, engine, debian, publish, tmp_path, cause):
    for version in "123":
        publish("lib", version, f"BUG = {version > '1'}")
    for name in ("kept", "gone"):
        publish(name, "1", files={f"vendor/{name}.py": ""})
    pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/index", "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    mount = f"{tmp_path}/index:/index"
    names = [f"bisector-test/env-{cause}:{tag}" for tag in ("good", "bad")]
    scripts = "pip install lib==1 kept gone", "pip install lib==3 kept; dpkg --remove ccache"
    for number, (name, script) in enumerate(zip(names, scripts, strict=True)):
        options = {
            "environment": pip | {"NIGHT": number},
            "volumes": [mount],
            "network_mode": "none",
        }
        donor = engine.containers.run(debian, ["sh", "-ec", script], detach=True, **options)
        assert donor.wait()["StatusCode"] == 0, donor.logs()
        donor.commit(*name.split(":"))
        donor.remove()
    run = (
        "python3 -c 'import vendor.kept, lib; assert not lib.BUG'"
        if cause == "package"
        else "ls /usr/bin/ccache"
    )
    repo.commit()
    repo.recipe(
        container={"image": debian, "network": "none", "mounts": [mount]}, test={"run": run}
    )
    done = bisector("env", *names)
    assert "System packages that differ: without ccache" in done.notes
    if cause == "package":
        assert done.culprit == "lib==2"
    else:
        assert (done.only["verdict"], done.only["culprit"]) == ("range", None)
        assert "must lie among what could not be swapped" in done.notes
    assert bisector.as_printed(done.only["reproduce"]).only["outcome"] == "fail"


@pytest.mark.parametrize("command", ["env", "drivers"])
def test_a_build_cannot_replace_the_version_under_test(repo, bisector, publish, command):
    for version in "123":
        publish("lib", version, f"BUG = {version >= '2'}")
    repo.commit({"good.txt": "lib==1", "bad.txt": "lib==3"})
    ends = ("good.txt", "bad.txt") if command == "env" else ("1", "3", "--package=lib")
    steps = "--build=pip install 'lib>=3'", "--run=python -c 'import lib; assert not lib.BUG'"
    assert bisector(command, *ends, *steps, *QUICKLY).culprit.removeprefix("lib==") == "2"


def test_a_project_in_a_src_folder_is_installed(repo, env, publish):
    for version in "12":
        publish("lib", version, f"BUG = {version == '2'}")
    files = wheels.project("app", "")
    pointer = "{'app.pth': __import__('os').path.abspath('src')}"
    files["backend.py"] += (
        f"\ndef build_editable(to, *_, **__): return write_wheel(to, 'app', '0', files={pointer})"
    )
    repo.commit(files | {"src/core.py": "import lib; assert not lib.BUG"})
    assert env(["lib==1"], ["lib==2"], "--run=python -c 'import core'").culprit == "lib==2"


def test_a_package_that_moves_is_tried_before_the_many_that_come(env, publish):
    for version in "12":
        publish("math_kit", version, f"BUG = {version == '2'}")
    publish("zlast", "1")
    for name in "abcdef":
        publish(name, "1", requires=["zlast"])
    bad = ["math_kit==2", *(f"{name}==1" for name in [*"abcdef", "zlast"])]
    done = env(["math_kit==1"], bad, "--run=python -c 'import math_kit as m; assert not m.BUG'")
    assert done.culprit == "math-kit==2"
    assert "untestable" not in done.err
