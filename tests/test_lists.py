"""What `env` reads from each kind of list, and what a mix of two of them holds."""

import json
import re

import pytest
import yaml
from packaging.markers import default_environment

from bisector.catalogues.lists import read_list
from bisector.catalogues.lists.lines import ListContext, variable
from bisector.catalogues.mix import ORDER, Mix
from bisector.errors import UsageError
from bisector.model import Point

pytestmark = pytest.mark.quick

PINS = ["flask==3.0.0", "typing-extensions==4.9"]
OF_PIP = {
    "freeze": "Flask==3.0.0\ntyping_extensions==4.9\n-e git+https://git.test/app@1#egg=app",
    "compiled": "flask[async]==3.0.0 \\\n    --hash=sha256:00\n  # via\ntyping-extensions==4.9 # b",
    "table": "Package  Version Editable project location\n-------- ---\napp 1.0 /src/app\n"
    "Flask    3.0.0\ntyping_extensions 4.9\n\n[notice] Upgrade",
    "verbose": "Package Version Location Installer\n--- ---\nFlask 3.0.0 /site pip\n"
    "typing_extensions 4.9 /site pip",
    "json": '[{"name": "Flask", "version": "3.0.0"}, {"name": "typing_extensions", "version": '
    '"4.9"}, {"name": "other", "version": "1", "editable_project_location": "/src"}]',
    "pip": "Collecting flask\n  Successfully installed cython-3\nSuccessfully installed Flask-2.0\n"
    "Successfully installed app-1.0 Flask-3.0.0 typing_extensions-4.9",
    "pip of a folder": "Obtaining file:///src\nCollecting flask>=3 (from tool==1)\n"
    "Successfully installed Flask-3.0.0 tool-1\n"
    "Requirement already satisfied: typing_extensions>=4 in /site (from flask) (4.9)",
    "uv": "Installed 3 packages in 5ms\n - flask==2.0\n + flask==3.0.0\n"
    " + tool==1 (from file:///src)\n + typing-extensions==4.9",
    "tox 3": "py311 installed: app @ file:///src/app.zip,Flask==3.0.0,typing_extensions==4.9",
    "tox 4": ".pkg: a==1,b==1\npy311: app==1,Flask==3.0.0,typing_extensions==4.9\npy311: OK",
    "collect_env": "PyTorch version: N/A\nOS: Debian\n\nVersions of relevant libraries:\n"
    "[pip3] Flask==3.0.0\n[pip3] typing_extensions==4.9\n[conda] flask 3.0.0 pypi_0 pypi",
    "install, then freeze": "Successfully installed pip-25\n+ pip freeze\nFlask==3.0.0\n"
    "typing_extensions==4.9\n+ pytest",
}
OF_CONDA = {
    "export": "name: a\nchannels:\n  - conda-forge\ndependencies:\n  - zlib=1.3=h0_1\n  - pip:\n"
    "      - app==1\n      - six==1.16\nprefix: /opt/conda",
    "table": "# packages in environment at /opt/conda:\n#\n# Name  Version  Build  Channel\n"
    "app 1 pypi_0 pypi\nsix  1.16  pypi_0  pypi\nzlib  1.3  h0_1  conda-forge",
    "--export": "# platform: linux-64\nsix=1.16=pypi_0\nzlib=1.3=h0_1",
}
PASTED = {
    "clean": lambda content: content,
    "GitHub": lambda content: re.sub(
        "(?m)^",
        "2025-01-01T00:00:00.0000000Z ",
        f"##[group]Run it\nshell: /bin/bash\nenv:\n  CI: true\n##[endgroup]\n{content}\n##[group]",
    ),
    "gh": lambda content: re.sub("(?m)^", "test (3.11)\tList\t2025-01-01T00:00:00.0Z ", content),
    "Jenkins": lambda content: re.sub("(?m)^", "[2025-01-01T00:00:00.000Z] ", content),
    "docker": lambda content: re.sub("(?m)^", "#12 3.456 ", content),
    "colours": lambda content: re.sub(r"(?m)^ (\+)", " \x1b[32m\\1\x1b[39m", content),
    "prompt": lambda content: f"(venv) me@box:~/app$ show them\n{content}\n(venv) me@box:~/app$ ",
    "report": lambda content: f"This is what I have:\n\n```text\n{content}\n```\n",
}


@pytest.fixture
def read(tmp_path):
    def listing(content, handed_over=False, encoding="utf-8", **markers):
        (tmp_path / "list").write_text(content, encoding, newline="\r\n")
        reading = ListContext(tmp_path, lambda: default_environment() | markers, handed_over, "app")
        return read_list(tmp_path / "list", reading)

    return listing


def texts(listing, *kinds):
    return [line.text for line in listing.lines if line.kind in (kinds or ["package"])]


def mix_of(good, bad, **more):
    return Mix(Mix.table(good.lines), Mix.table(bad.lines), form=bad.form, **more)


@pytest.mark.parametrize("pasted", PASTED)
@pytest.mark.parametrize("kind", OF_PIP)
def test_lists_of_pip_packages(read, kind, pasted):
    assert texts(read(PASTED[pasted](OF_PIP[kind]))) == PINS


@pytest.mark.parametrize("pasted", PASTED)
@pytest.mark.parametrize("kind", OF_CONDA)
def test_lists_of_conda_packages(read, kind, pasted):
    listing = read(PASTED[pasted](OF_CONDA[kind]), encoding="utf-16")
    assert (texts(listing, "conda"), texts(listing)) == (["zlib=1.3=h0_1"], ["six==1.16"])


def test_a_header_is_not_ignored_in_silence(read):
    assert "Ignored 1 line above the list, from 'numpy 1.2' on" in read("numpy 1.2\na==1").notes[0]


def test_requirements_as_pip_reads_them(read, tmp_path):
    (tmp_path / "sub/wheels").mkdir(parents=True)
    (tmp_path / "sub/base.txt").write_text("-fwheels\n-c pins.txt\nA[x]\nb>=1\nb<3")
    (tmp_path / "sub/pins.txt").write_text("a==1\nc==1")
    marked = "d==1; python_version < '3.9'\nd==2; python_version >= '3.9'"
    listing = read(f"-r sub/base.txt\n--pre --only-binary=:all:\n{marked}", python_version="3.8")
    assert {line.text_with_extras: line.kind for line in listing.lines} == {
        "a[x]==1": "package",
        "b<3,>=1": "package",
        "c==1": "constraint",
        "d==1": "package",
    }
    options = ("--find-links", f"{tmp_path}/sub/wheels", "--pre", "--only-binary", ":all:")
    assert {line.options for line in listing.lines} == {options}


def test_the_markers_of_a_conda_environment_are_about_its_python(read):
    content = "dependencies:\n- python=3.8\n- pip:\n  - a==1; python_version<'3.9'\n  - b==1; "
    assert texts(read(content + "python_version>='3.9'")) == ["a==1"]


def test_what_else_differs_in_collect_env_cannot_be_swapped(read):
    good, bad = (read(f"Nvidia driver version: {v}\n[pip3] a=={v}") for v in (1, 2))
    mix = mix_of(good, bad)
    assert (mix.differences, mix.unswappable) == (["a"], ["Nvidia driver version"])


def test_the_same_pin_from_another_source_is_a_change(read):
    mix = mix_of(read("a==1"), read("--no-binary a\na==1"))
    assert list(map(mix.describe, mix.differences)) == ["a==1 (--no-binary a)"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a==1\na==2", "no version of a fits"),
        ("a==1\nsomething else\nb==1", "'something else' is neither"),
        ("a=>1\nb==1", "'a=>1' is neither"),
        ("dce\nlicm", "'dce' is neither"),
        ("-r list", "in a circle"),
        ("-r lost.txt", "lost.txt"),
        ("py38: a==1,b==1\npy39: a==2,b==1", "several environments of tox"),
        ("Package Version\na 1\nPackage Version\na 2", "2 tables"),
        ("Package Version\na 1.0\n... cut ...\nb 1.0", "is not a row"),
        ('[{"name": "a", "version": "1"},', "Expecting value"),
        ('[{"name": "a b", "version": "1"}]', "'a b' and '1' are not a package"),
        ('version = 3\n[[package]]\nname = "serde"', "not a complete uv.lock"),
        ("dependencies:\n- a=1\n - b: [", "line 3"),
        ("zlib=1.3=h0\nxz=5=h0\nsix==1", "not a line of `conda list`"),
    ],
)
def test_what_cannot_be_read(read, content, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        read(content)


@pytest.mark.parametrize(
    "content",
    ['{\n"a": 1,\n"b": 2\n}', "[a]\nx=1\n[b]\nx=2", "passes:\n  - dce", "<a>\n<b/>\n</a>"],
)
def test_an_unknown_structure_is_not_handed_over_as_lines(read, content):
    with pytest.raises(UsageError, match="a mix of its lines would not be valid"):
        read(content, handed_over=True)


def test_a_conda_environment_is_handed_over_as_one(read):
    content = "name: e\nchannels: [z, a]\ndependencies:\n- x={0}\n- pip:\n  - y=={0}\nprefix: /mine"
    mix = mix_of(*(read(content.format(v), handed_over=True) for v in "12"), handed_over=True)
    assert yaml.safe_load(mix.text(Point(changes=("y",)))) == {
        "name": "e",
        "channels": ["z", "a"],
        "dependencies": ["x=1", {"pip": ["y==2"]}],
    }


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("pass=dce\npass=licm\npass=dce\n", "pass=licm\npass=dce\npass=dce\n"),
        ("-finline\n-fopenmp=a\n", "-fopenmp=a\n-finline\n"),
        ("inline=1\nunroll=4\n", "unroll=4\ninline=1\n"),
    ],
)
def test_a_list_that_is_handed_over_keeps_its_order(read, good, bad):
    mix = mix_of(read(good, handed_over=True), read(bad, handed_over=True), handed_over=True)
    assert mix.differences == [ORDER]
    assert (mix.text(Point()), mix.text(Point(changes=(ORDER,)))) == (good, bad)


def test_markers_are_handed_over(read):
    content = 'a[x]==1 ; os_name == "nt"\na[x]==2 ; os_name != "nt"\n--pre\n'
    listing = read(content, handed_over=True)
    assert mix_of(listing, listing, handed_over=True).text(Point()) == content


@pytest.mark.parametrize(
    "content",
    [
        OF_CONDA["export"],
        "-i https://index.test/simple\na[x]==1\nb>1\nc @ https://files.test/c.zip",
        "A=\"'quoted'\"\nB=' padded '",
    ],
)
def test_a_saved_mix_is_read_back_as_it_was(read, content):
    listing = read(content)._replace(form="lines")
    assert read(mix_of(listing, listing).saved(Point())).lines == listing.lines


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("-O2 -finline", "-O3 -fno-inline", ["-O3", "-fno-inline"]),
        ("-I a -DX='1 -2'", "-I a -I b -DX='3 -4'", ["-I b", "-DX='3 -4'"]),
        ("a:1,b:True", "a:2", ["a:2", "b:True"]),
        ("x=1:y=1", "x=1:y=0", ["y=0"]),
        ("-a -b", "-b -a", ["the order of the flags in F"]),
        ("0,1", "0,2", []),
        ("/a:/b", "/a:/c", []),
        ("-a --token=hf_oldoldold", "-b --token=hf_newnewnew", []),
    ],
)
def test_the_flags_of_a_variable(old, new, changes):
    mix = Mix({"$F": variable("F", old)}, {"$F": variable("F", new)})
    keys = mix.flag_changes("$F")
    assert [re.sub("(without )?F=", "", mix.describe(key)) for key in keys] == changes
    assert mix.text(Point(changes=tuple(keys or ["$F"]))) == f"F={new}\n"


def test_the_output_of_env_is_literal(read):
    rows = ["A=^[[:alpha:]]", "B=C:\\", "C=a ; b # c", 'D="$A" E=1', "SHLVL=1"]
    function = "BASH_FUNC_module%%=() {  echo hi;\n x=1\n}"
    content = "\n".join([function, "INPUT_NODE-VERSION=18", *rows])
    assert texts(read(content), "variable") == rows
    assert texts(read("\n".join(sorted(content.splitlines()))), "variable") == rows
    assert texts(read("A=1 # b\0B=2\0"), "variable") == ["A=1 # b", "B=2"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('A="-O2"  # as before\nB=-O2 -g # new', ["A=-O2", "B=-O2 -g"]),
        ('export A="-O2"\nexport A="$A -g${NOT_SET}" B=\'$A\'', ["A=-O2 -g", "B=$A"]),
        ('CC=gcc CFLAGS="-O2 -g"\nA=1 B=2', ["CC=gcc", "CFLAGS=-O2 -g", "A=1", "B=2"]),
        (
            'A=-DX=1 -DY="z"\nB=-Wl,$ORIGIN\nC=$A',
            ['A=-DX=1 -DY="z"', "B=-Wl,$ORIGIN", 'C=-DX=1 -DY="z"'],
        ),
        ('declare -x OLDPWD\ndeclare -x A="\\$x \\"y\\" \\d"', ['A=$x "y" \\d']),
        ("A=~/a:~/b\nexport B=~; export C='~'", ["A=/me/a:/me/b", "B=/me", "C=~"]),
        ('HOME=/me\nA="x"', ["HOME=/me", "A=x"]),
        ("declare -x A=$'é\\nb'", ["A=é\nb"]),
        ("export A=$'\\u20ac \\342\\202\\254 \\\\u20ac'", ["A=€ € \\u20ac"]),
    ],
)
def test_other_lists_of_variables_are_read_as_a_shell_would(read, monkeypatch, content, expected):
    monkeypatch.setenv("HOME", "/me")
    assert texts(read(content), "variable") == expected


@pytest.mark.parametrize("content", ['A="$(nproc)"', 'A="-O2', "export A=-O2 -g", "A=1 B=2 make"])
def test_what_only_a_shell_can_read_is_refused(read, content):
    with pytest.raises(UsageError, match=r"quotes|takes a shell"):
        read(content)


def test_json_of_conda(read):
    entry = {"name": "z", "version": "1", "build_string": "h0", "channel": "c", "base_url": "/c"}
    (line,) = read(json.dumps([entry], indent=2)).lines
    assert (line.text, line.options) == ("z=1=h0", ("/c",))
