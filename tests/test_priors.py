"""Weighing commits and merges."""

from random import Random

import pytest
from support import CHECK, FAIL, PASS, PYTEST, compiled, lines, needs, span

from benchmarks.merges import write_history
from benchmarks.projects import Project
from bisector.sources.diffs import is_source, read_diffs
from bisector.sources.repository import Repository

KERNELS = "gemm conv pool norm relu scan sort topk".split()  # noqa: SIM905


def kernels(number, culprit):
    """Each commit edits one kernel of one CUDA file. Only the culprit edits the softmax."""
    edits = {name: (number + 7 - at) // 8 for at, name in enumerate(KERNELS)}
    edits["row_softmax"] = int(number >= culprit)
    body = "__global__ void {}_kernel(float* x) {{\n\n\n\n  x[0] = {};\n}}\n"
    return "".join(body.format(*edit) for edit in edits.items())


@needs("g++")
@pytest.mark.parametrize("culprit", [9, 101])
def test_a_cuda_function_called_like_the_test_is_tried_first(repo, bisector, tmp_path, culprit):
    source = """#include <gtest/gtest.h>
        TEST(Ops, RowSoftmax) { ASSERT_EQ(system("tail -2 ops.cu | grep -q '= 0'"), 0); }"""
    program = compiled(tmp_path, source, "-lgtest", "-lgtest_main")
    commits = repo.line(128, lambda n: {"ops.cu": kernels(n, culprit), "test/ops.cc": source})
    done = bisector("commits", span(commits), "--runner=gtest", f"--run={program}")
    assert (done.culprit, done.points_before_proof) == (commits[culprit], 3)


def test_a_function_that_only_the_tests_body_names(repo, bisector):
    def files(n):
        lib = f"def other():\n    return {n}\n\n\ndef quantize():\n    return {int(n >= 23)}\n"
        return {
            "lib.py": lib,
            "test_a.py": "import lib\ndef test_1():\n    1 / (1 - lib.quantize())",
        }

    commits = repo.line(64, files)
    done = bisector("commits", span(commits), "--runner=pytest", f"--run={PYTEST}")
    assert (done.culprit, done.points_before_proof) == (commits[23], 3)


def test_a_function_that_only_a_long_command_names(repo, bisector):
    commits = repo.line(128, lambda n: {"ops.cu": kernels(n, 101)})
    command = "found=$(grep -A4 row_softmax *.cu | grep -c '= 0') && test \"$found\" -eq 1"
    done = bisector("commits", span(commits), "--run", command)
    assert (done.culprit, done.points_before_proof) == (commits[101], 3)


def test_a_culprit_that_changes_only_the_documentation_is_still_found(repo, bisector):
    def files(n):
        return {"README.md": FAIL if n >= 41 else PASS, "wrong_result.c": "x\n" * (n // 5)}

    commits = repo.line(64, files)
    done = bisector("commits", span(commits), "--run", ". ./README.md")
    assert done.culprit == commits[41]
    assert done.builds <= 6 + 4


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        *((path, True) for path in ("lib/a.cu", "CMakeLists.txt", "src/attest.py", "cmake/x.txt")),
        *((path, False) for path in ("docs/a.py", "a/b.md", ".github/ci.yml", "CHANGES.txt")),
        *((path, False) for path in ("a/tests/b.py", "unittests/A.cpp", "a/b_test.cc", "ATest.cu")),
    ],
)
def test_what_counts_as_source(path, counts):
    assert is_source(path) == counts


def test_diffs_of_odd_files(repo):
    repo.commit({"a b.py": "def f():\n\n\n\n    x = 1\n"})
    (repo.path / "blob").write_bytes(b"\0\xff")
    repo.git("add", "blob")
    commit = repo.commit({"a b.py": "def f():\n\n\n\n    y = 1\n", "é.c": "diff --git a/x b/x\n"})
    diff = read_diffs(Repository(repo.path / ".git"), [commit])[commit]
    assert (diff.lines["a b.py"], diff.lines["é.c"], diff.lines["blob"]) == (2, 1, 0)


@pytest.mark.parametrize("seed", range(3))
def test_nested_merges_cost_little_more_than_git(bisector, tmp_path, seed):
    (folder := tmp_path / "merges").mkdir()
    write_history(folder, 120, random := Random(seed))
    repo = Project(folder)
    everything = repo.git("rev-list", repo.span).split()
    shown = bisector("commits", repo.span, "--run=true", "--dry-run", cwd=folder).report
    assert (shown["commits"], shown["points"]) == (len(everything), len(everything) + 1)
    assert shown["builds"] == 8
    for culprit in random.sample(repo.git("rev-list", "--no-merges", repo.span).split(), 2):
        added = repo.git("diff-tree", "-r", "--name-only", "--no-commit-id", culprit).strip()
        done = bisector("commits", repo.span, f"--run=[ ! -e {added[:-1]}? ]", cwd=folder)
        assert done.culprit == culprit
        assert done.builds <= 7 + 4


def branch_of(repo, length, states):
    """A branch from HEAD that is merged into main, with `state` set in some of its commits."""
    start = repo.git("rev-parse", "HEAD")
    repo.branch("topic")
    commits = [repo.commit({"state": states[n]} if n in states else {}) for n in range(length)]
    repo.branch("main", start)
    repo.commit()
    return commits, repo.merge("topic")


def test_a_branch_that_holds_most_commits_is_searched_as_the_line(repo, bisector, marks):
    good = repo.commit({"state": PASS})
    commits, merge = branch_of(repo, 20, {7: FAIL})
    repo.commit()
    build = 'echo $BISECTOR_COMMIT >> "$MARKS/built"'
    done = bisector("commits", f"{good}..", "--run", CHECK, "--build", build)
    assert done.culprit == commits[7]
    assert f"On the branch that {merge[:12]} merges" in done.notes
    assert commits[-1] not in lines(marks / "built")


def test_a_break_that_its_own_branch_mends_is_not_the_culprit(repo, bisector):
    good = repo.commit({"state": PASS})
    commits, _ = branch_of(repo, 20, {3: FAIL, 18: PASS})
    culprit, _ = repo.commit({"state": FAIL}), repo.commit()
    assert (
        bisector("commits", f"{good}..", "--run", CHECK, "--suspect", commits[3]).culprit == culprit
    )


def test_nor_is_it_where_the_merge_breaks_the_test_again(repo, bisector):
    good = repo.commit({"state": PASS})
    repo.branch("topic")
    early = [repo.commit({"state": state}) for state in (PASS, FAIL, FAIL, FAIL, PASS, PASS)][1]
    repo.branch("main", good), repo.commit()
    merge = repo.merge("topic", files={"state": FAIL})
    assert bisector("commits", f"{good}..", "--run", CHECK, "--suspect", early).culprit == merge


@pytest.mark.parametrize("flags", [(), ("--trust-ends",)])
@pytest.mark.parametrize("mended_by", ["another file", "the merge"])
def test_a_break_that_never_reached_the_main_line(repo, bisector, mended_by, flags):
    good = repo.commit({"state": PASS})
    repo.branch("topic")
    mend = {"mend": ""} if mended_by == "another file" else {}
    wip = [repo.commit({3: {"wip": ""}, 17: mend}.get(n)) for n in range(20)][3]
    repo.branch("main", good), repo.commit(), repo.merge("topic", files={"mend": ""})
    culprit, _ = repo.commit({"state": FAIL}), repo.commit()
    test = f"[ ! -e wip -o -e mend ] || exit 1; {CHECK}"
    done = bisector("commits", f"{good}..", "--run", test, "--suspect", wip, *flags)
    assert done.culprit == culprit


@pytest.mark.parametrize("flag", ["--build=[ ! -e wip -o -e beside ]", "--skip=main~2..topic"])
def test_a_large_branch_that_cannot_be_tested_hides_nothing_beside_it(repo, bisector, flag):
    good = repo.commit({"state": PASS})
    repo.branch("topic")
    for _ in range(20):
        repo.commit({"wip": ""})
    repo.branch("main", good), repo.commit({"beside": ""})
    culprit, _ = repo.commit({"state": FAIL}), repo.commit()
    repo.merge("topic")
    assert bisector("commits", f"{good}..", "--run", CHECK, flag).culprit == culprit
