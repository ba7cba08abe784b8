"""Versions as people have them: yanked, spelled another way, or plain numbers."""

import base64
import os
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler
from itertools import combinations
from pathlib import Path

import pytest
import wheels
from servers import web_server

from bisector.catalogues import index
from bisector.catalogues.versions import between
from bisector.errors import UsageError
from bisector.search.allowed import Allowed
from bisector.sources.build_names import tagged
from bisector.sources.repository import Repository

REPRO = "--run=python -c 'import lib; assert not lib.BUG'", "--min-rate=1"


class PrivateIndex(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:sesame').decode()}":
            super().do_GET()
        else:
            self.send_error(401)

    def log_message(self, *_):
        pass


@pytest.fixture
def release(publish, tmp_path, monkeypatch, stack):
    """Onto an index that wants a password. `publish` goes on filling pip's find-links."""
    folder = tmp_path / "served/lib"
    folder.mkdir(parents=True)
    url = stack.enter_context(web_server(partial(PrivateIndex, directory=folder.parent)))
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", url.replace("//", "//me:sesame@"))
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")

    def add(version, code="", attributes="", file=None):
        file = file or wheels.write_wheel(folder, "lib", version, code)
        with (folder / "index.html").open("a") as page:
            page.write(f'<a href="{file}" {attributes}>{file}</a>\n')

    return add


def test_yanked_releases_are_listed_and_invalid_ones_are_not(release, publish):
    release("1")
    release("3", attributes='data-yanked="it broke: everything"')
    release("4", attributes='data-yanked="" data-requires-python="&gt;=4"')
    release("", file="lib-0.3.2f.dev.tar.gz")
    publish("lib", "2")
    listed = index.releases(["Lib[extra]"])
    assert listed == ["1", "2", "3"]
    assert [version for version in listed if index.yanked(["lib"], version)] == ["3"]
    assert index.newest(["lib"], listed) == "2"


def test_a_yanked_release_is_searched_and_called_so(release, bisector, repo):
    release("1.0", "BUG = False")
    release("2.0", "BUG = True", 'data-yanked=""')
    release("3.0", "BUG = True")
    repo.commit({"good.txt": "lib==1.0", "bad.txt": "lib==3.0"})
    done = bisector("drivers", "1", "v2.0.0", "--package=lib", "--all", *REPRO)
    assert done.culprit == "2.0"
    assert "lib 2.0 is yanked" in done.notes
    assert "Yanked from the index: 2.0." in done.notes
    done = bisector("env", "good.txt", "bad.txt", *REPRO)
    assert (done.culprit, "lib 2.0 is yanked" in done.notes) == ("lib==2.0", True)


def test_a_local_build_moves_together_with_a_plain_release(publish):
    for name, version in (("lib", "1+cu121"), ("lib", "2+cu121"), ("twin", "2.0"), ("twin", "3")):
        publish(name, version)
    assert index.releases(["lib", "twin"], ["--prefer-binary"]) == ["2.0"]


def test_releases_are_those_of_the_images_python(release, repo, bisector, debian):
    """The image's Python is made to call itself 3.8, which ours is not."""
    older = 'import sys; sys.version_info = (3, 8, 10, "final", 0)'
    python = f"#!/bin/sh\nexec /usr/bin/python3 -c '{older}; exec(sys.argv[-1])' \"$@\"\n"
    repo.commit({"Dockerfile": f"FROM {debian}\nCOPY python3 /opt/bin/\n", "python3": python})
    repo.recipe(
        container={"dockerfile": "Dockerfile", "network": "none"}, env={"PATH": "/opt/bin:${PATH}"}
    )
    ours, system = "cp{}{}".format(*sys.version_info), f"manylinux_2_17_{os.uname().machine}"
    for version, tag in (("1", "cp38"), ("2", ours), ("3", "cp38")):
        release(version, file=f"lib-{version}-{tag}-{tag}-{system}.whl")
    release("2.5", attributes='data-requires-python="&gt;=3.9"')
    done = bisector("drivers", "1", "3", "--package=lib", "--run=true", "--dry-run")
    assert done.report["points"] == 2


def test_ends_are_compared_as_pep_440_does():
    known = ["2.1.0+cu121", "2.2+cpu", "2.2+cu121", "2.3", "2.3+cpu", "2024.1.0", "odd name"]
    assert between("2.1.0", "2024.01.0", known) == known[:6]
    assert between("v2.3.0", "odd name", known) == known[3:]
    with pytest.raises(UsageError, match=r"ambiguous: give 2\.2\+cpu or 2\.2\+cu121"):
        between("2.2", "2.3", known)
    with pytest.raises(UsageError, match="unknown driver version"):
        between("2.1.0+cpu", "2.3", known)


def test_tags_are_too(repo):
    commits = repo.line(4, lambda n: {})
    for tag, commit in zip(("v2024.09.0", "lib-1.02rc.1", "v3", "3.0", "x"), commits, strict=True):
        repo.git("tag", tag, commit)
    history = Repository(repo.path / ".git")
    assert history.resolve("2024.9") == commits[0]
    assert tagged(history, "1.2rc1", ["lib-"]) == commits[1]
    assert (tagged(history, "3"), tagged(history, "3.0")) == (commits[2], commits[3])
    with pytest.raises(UsageError, match=r"3\.0 and v3"):
        tagged(history, "3.0.0")


def test_whole_numbers_need_no_recipe_and_are_never_listed(bisector, tmp_path):
    """A list of them would not fit in any memory."""
    bisector.cwd = tmp_path / "plain"
    bisector.cwd.mkdir()
    search = "drivers", 0, 10**13, "--run=[ $BISECTOR_DRIVER -lt 7654321 ]", "--min-rate=1"
    first = bisector(*search, "--skip=5000000000000", "--max-runs=3")
    assert (first.only["verdict"], first.only["candidates"]) == ("undecided", [])
    for number, say in ((7654300, "good"), (7654400, "bad")):
        assert bisector.text("mark", number, say).status == 0
    assert "no point of search" in bisector.text("mark", 10**13 + 1, "bad").err
    done = bisector(*search, "--skip=5000000000000")
    assert (done.culprit, done.report["id"]) == ("7654321", first.report["id"])
    assert bisector.as_printed(done.only["reproduce"]).only["outcome"] == "fail"
    assert len(bisector.text("report", first.report["id"], "--format=html").out) < 100_000
    journals = Path(os.environ["BISECTOR_HOME"]).rglob("journal.jsonl")
    assert max(file.stat().st_size for file in journals) < 100_000
    assert "at most 10,000" in bisector(*search, "--all").err


@pytest.mark.parametrize("ends", [("1.0", "2.0"), ("007", "100"), ("0", "9" * 16), ("9", "3")])
def test_what_is_no_range_of_numbers(ends):
    with pytest.raises(UsageError):
        between(*ends, [])


def test_the_points_that_may_be_probed():
    for skipped in (each for size in range(4) for each in combinations(range(8), size)):
        allowed, listed = Allowed(range(1, 7), skipped), sorted({*range(1, 7)} - {*skipped})
        assert (list(allowed), allowed[-1]) == (listed, listed[-1])
        assert list(allowed[2:][:2]) == listed[2:4]


def test_a_plain_release_beside_its_local_build(release, bisector, repo):
    release("2.0", "BUG = False", 'data-yanked=""')
    release("2.0+cpu", "BUG = True", 'data-yanked=""')
    repo.commit()
    done = bisector("drivers", "2.0", "2.0+cpu", "--package=lib", *REPRO)
    assert done.culprit == "2.0+cpu"
    assert "lib 2.0 is yanked" in done.notes, "also where every release is"
