"""Of a partial clone, only what the probes need is fetched, and never into the clone."""

import shutil

import pytest
import servers
from support import CHECK, FAIL, PASS, Repo, free_port, span

from bisector.sources.checkout import Checkouts, make_self_contained
from bisector.sources.clones import Clones

FILTERS = ["blob:none", "blob:limit=100", "tree:0"]
CULPRIT = 21


@pytest.fixture
def commits(repo):
    repo.git("config", "uploadpack.allowFilter", "true")

    def files(n):
        return {"state": PASS if n < CULPRIT else FAIL, "data/large": f"{n} " * 100}

    return repo.line(32, files)


@pytest.fixture
def clone(repo, tmp_path):
    def make(*options, url=f"file://{repo.path}", name="clone"):
        repo.git("clone", "-q", *options, url, tmp_path / name)
        return Repo(tmp_path / name)

    return make


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def large_files_at_hand(repo, commits, path):
    """The numbers of the commits whose large file can be read with no fetch."""
    blobs = repo.git("rev-parse", *(f"{commit}:data/large" for commit in commits)).split()
    clones = Clones()
    rows = clones.open(str(path), path).git("cat-file", "--batch-check", lines=blobs)
    clones.close()
    return {n for n, row in enumerate(rows.splitlines()) if not row.endswith("missing")}


@pytest.mark.parametrize("depth", [[], ["--depth=1"]])
@pytest.mark.parametrize("spec", FILTERS)
def test_only_the_probes_files_are_fetched(repo, commits, clone, bisector, marks, spec, depth):
    own = clone(f"--filter={spec}", *depth)
    before = contents(own.path)
    test = f'git status -s; {{ cat number; echo; }} >> "$MARKS/probed"; {CHECK}'
    assert (
        bisector("commits", span(commits), "--run", test, cwd=own.path).culprit == commits[CULPRIT]
    )
    probed = set(map(int, (marks / "probed").read_text().split()))
    assert large_files_at_hand(repo, commits, own.path) == probed
    assert contents(own.path) == before


@pytest.mark.parametrize("spec", FILTERS)
def test_overlays_patches_inputs_and_paths(repo, commits, clone, bisector, spec):
    helper = repo.commit({"tools/helper": "grep -q mended data/note\n" * 20})
    note = repo.commit({"data/note": "old\n" * 50})
    fix = repo.commit({"data/note": "mended\n" * 50})
    repo.commit({"data/note": None, "tools/helper": None})
    own = clone(f"--filter={spec}")
    own.recipe(
        overlay=[f"{helper}:tools"],
        patches=[{"commit": note}, {"commit": fix}],
        build={"run": "true", "inputs": ["data"]},
        test={"run": f". tools/helper; {CHECK}"},
    )
    done = bisector("commits", span(commits), "--path", "state", cwd=own.path)
    assert done.culprit == commits[CULPRIT]


@pytest.mark.parametrize("depth", [[], ["--depth=3"]])
def test_no_remote_is_needed_for_what_the_clone_has(commits, clone, bisector, depth):
    own = clone("--filter=blob:limit=1k", *depth)
    own.git("remote", "set-url", "origin", f"http://127.0.0.1:{free_port()}/gone")
    mended = own.commit({"state": PASS})
    assert bisector("commits", "origin/main~2..", "--run", CHECK, cwd=own.path).culprit == mended


def test_a_remote_that_is_down_is_a_fault(commits, clone, bisector):
    own = clone("--filter=blob:none")
    own.git("remote", "set-url", "origin", f"http://127.0.0.1:{free_port()}/gone")
    done = bisector.text("commits", span(commits), "--run", CHECK, cwd=own.path)
    assert done.status == 3
    assert "lacks the object" in done.err


@pytest.mark.parametrize("form", ["itself", "plain", "--shared"])
def test_a_commit_whose_files_are_lost_is_untestable(repo, commits, clone, bisector, form):
    own = clone("--filter=blob:none")
    for commit in commits[CULPRIT - 2 : CULPRIT] + commits[CULPRIT + 1 : CULPRIT + 2]:
        own.git("checkout", "-q", commit)
    own.git("checkout", "-q", "main")
    shutil.rmtree(repo.path / ".git/objects")
    if form != "itself":
        own.git("remote", "remove", "origin")
        own.git("config", "core.repositoryFormatVersion", "0")
        options = ["--shared"] if form == "--shared" else []
        own.git("clone", "-q", *options, own.path, own.path.with_name("second"))
        own = Repo(own.path.with_name("second"))
    ends = span(commits[CULPRIT - 2 : CULPRIT + 2])
    assert bisector("commits", ends, "--run", CHECK, cwd=own.path).only["verdict"] == "range"
    done = bisector("run", "--commit", commits[CULPRIT], "--run", CHECK, cwd=own.path)
    assert "no remote has it" in done.only["excerpt"]


@pytest.mark.parametrize("depth", [[], ["--depth=1"]])
def test_the_clones_token_is_used(commits, clone, bisector, stack, tmp_path, depth):
    token = "c2VjcmV0LXRva2Vu"
    url, _ = stack.enter_context(servers.forge(tmp_path, token))
    header = f"--config=http.extraheader=AUTHORIZATION: basic {token}"
    own = clone("--filter=blob:none", "--origin=upstream", header, *depth, url=f"{url}/project")
    done = bisector("commits", span(commits), "--run", CHECK, cwd=own.path)
    assert done.culprit == commits[CULPRIT]
    assert not any(token.encode() in data for data in contents(tmp_path / "home").values())


def test_a_partial_submodule(repo, commits, bisector, tmp_path):
    outer = Repo(tmp_path / "outer")
    outer.git("clone", "-q", "--filter=blob:none", f"file://{repo.path}", "lib")
    outer.git("submodule", "add", "-q", f"file://{repo.path}", "lib")
    outer.git("submodule", "-q", "absorbgitdirs")
    ends = []
    for commit in (commits[0], commits[-1]):
        outer.git("update-index", "--cacheinfo", f"160000,{commit},lib")
        ends.append(outer.commit())
    before = contents(outer.path)
    done = bisector("commits", span(ends), "--run", ". lib/state", cwd=outer.path)
    assert done.culprit == commits[CULPRIT]
    assert contents(outer.path) == before


def test_only_one_commit_travels_to_a_cluster(commits, clone, stack, tmp_path):
    own, clones, folder = clone("--filter=blob:none"), Clones(), tmp_path / "src"
    stack.callback(clones.close)
    Checkouts(clones, tmp_path, None).add(clones.open(".", own.path), commits[3], folder, {})
    make_self_contained(folder)
    rows = own.git("-C", folder, "cat-file", "--batch-all-objects", "--batch-check").splitlines()
    assert sorted(row.split()[1] for row in rows) == [*["blob"] * 3, "commit", "tree", "tree"]


def test_a_container_reads_the_fetched_objects(commits, clone, bisector, debian):
    own = clone("--filter=tree:0")
    own.recipe(container={"image": debian}, test={"run": "git show HEAD:data/large"})
    assert bisector("run", "--commit", commits[3], cwd=own.path).status == 0
