"""`bisector passes`, with the real Clang, and with a small compiler that a recipe describes."""

from pathlib import Path

FOLD = (Path(__file__).parents[1] / "recipes/clang/fold.c").read_text()
# A stand-in for a JIT. It fails if it runs the pass $GUILTY, and gives no result without `lower`.
# Like a real JIT's, its cache takes no account of which passes are off.
JIT = """#!/bin/sh
[ -e "$TRITON_CACHE_DIR/kernel" ] && exit "$(cat "$TRITON_CACHE_DIR/kernel")"
result=0
for pass in parse fuse tile hoist lower emit; do
    case "$JIT_OFF," in *"$pass,"*) [ $pass = lower ] && exit 125; continue ;; esac
    [ "$JIT_TRACE" ] && echo "running $pass" >&2
    [ $pass = "$GUILTY" ] && result=1
done
echo $result > "$TRITON_CACHE_DIR/kernel"
exit $result
"""
JIT_PASSES = {
    "variable": "JIT_OFF",
    "separator": ",",
    "list_env": {"JIT_TRACE": "1"},
    "pattern": r"^running (?P<name>\w+)",
    "disable": "{passes}",
}


def test_finds_the_pass_of_a_clang_that_runs_inside_the_test(repo, bisector, clang):
    repo.commit({"fold.c": FOLD})
    done = bisector("passes", "--of=llvm", f"--run={clang[1]} -Werror fold.c -o fold && ./fold")
    row = done.only
    assert done.culprit == row["pass"] == "LoopVectorizePass"
    assert row["function"] == "fold"
    assert (row["axis"], row["workaround"]) == ("passes", "CCC_OVERRIDE_OPTIONS=+-fno-vectorize")


def test_two_compilations_with_the_same_pass_number_give_a_range(repo, bisector, clang):
    repo.commit({"fold.c": FOLD, "other.c": FOLD.replace("fold", "f").replace("main", "g")})
    build = f"--build={clang[1]} -c other.c && {clang[1]} fold.c -o fold"
    row = bisector("passes", "--of=llvm", build, "--run=./fold").only
    assert (row["verdict"], row["pass"]) == ("range", None)
    assert row["candidates"] == ["LoopVectorizePass on f", "LoopVectorizePass on fold"]


def test_finds_the_pass_of_a_recipes_compiler_despite_its_cache_and_a_required_pass(repo, bisector):
    repo.commit({"jit": JIT})
    repo.recipe(
        passes=JIT_PASSES, env={"GUILTY": "tile"}, build={"run": "true"}, test={"run": "./jit"}
    )
    done = bisector("passes")
    assert (done.culprit, done.only["workaround"]) == ("tile", "JIT_OFF=tile")
    assert "may hide the cause: lower." in done.notes


def test_a_failing_test_is_searched_before_one_that_passes(repo, bisector):
    repo.commit({"jit": JIT})
    run = 'rm -f "$TRITON_CACHE_DIR/kernel"; GUILTY=$BISECTOR_TEST ./jit'
    repo.recipe(passes=JIT_PASSES | {"required": "lower"}, test={"run": run})
    rows = bisector("passes", "none", "fuse", "--min-rate=1").report["results"]
    assert [(row["test"], row["pass"]) for row in rows] == [("fuse", "fuse"), ("none", None)]


def test_a_failure_with_all_passes_off_is_no_change(repo, bisector):
    repo.commit({"jit": JIT})
    repo.recipe(passes=JIT_PASSES | {"required": "lower"}, test={"run": "./jit; exit 1"})
    done = bisector("passes", "--min-rate=1")
    assert (done.status, done.only["verdict"], done.only["pass"]) == (1, "no_change", None)


def test_refusals(repo, bisector):
    repo.commit()
    assert "give --of with one of" in bisector("passes", "--run=false").err
    assert "printed no pass" in bisector("passes", "--of=xla", "--run=false").err
    repo.recipe(passes=JIT_PASSES | {"disable": "all"})
    assert "disable needs {passes}" in bisector("passes", "--run=false").err
