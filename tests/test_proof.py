"""The experiments that follow a likely answer: the cure, more builds, the control, and resuming."""

from pathlib import Path

import pytest
from support import CHECK, FAIL, PASS, QUICKLY, lines, span

COUNT = 'echo "$(cat number) $(ls built 2>/dev/null)" >> "$MARKS/builds"; touch built'
TOOK = r"--metric=took (\d+)"
ANY_BUG = "! grep -q 1 a b"


def history(repo, length, **changes):
    """Commits that each add a file of their own, so that a revert has no needless conflict."""
    commits = [repo.commit({"a": "0", "b": "0", ".gitignore": "built"})]
    commits += (repo.commit(changes.get(f"c{number}")) for number in range(1, length + 1))
    return commits


@pytest.mark.quick
def test_a_steady_culprit_takes_two_clean_builds_and_three_in_place(repo, bisector, marks):
    commits = history(repo, 8, c5={"a": "1"})
    repo.recipe(build={"incremental": False})
    build = 'echo "$(ls built 2>/dev/null || echo clean)" >> "$MARKS/builds"; touch built'
    done = bisector("commits", span(commits), "--build", build, "--run", ANY_BUG)
    assert (done.culprit, done.only["remedy"]) == (commits[5], "cures")
    proof = done.err.partition("Likely culprit")[2].count(": building")
    assert lines(marks / "builds")[-proof:] == ["built", "built", "clean", "clean", "built"]
    assert set(lines(marks / "builds")[:-proof]) == {"clean"}
    repo.git("apply", done.only["patch"])
    assert (repo.path / "a").read_text() == "0"


@pytest.mark.parametrize(("varies", "builds"), [(None, 2 + 1 + 1), (False, 2 + 1)])
def test_builds_that_are_declared_alike_are_not_checked(repo, bisector, varies, builds):
    commits = history(repo, 1, c1={"a": "1"})
    repo.recipe(
        build={"run": "true", "varies": varies, "incremental": False}, test={"run": ANY_BUG}
    )
    assert bisector("commits", span(commits)).builds == 2 + builds


@pytest.mark.quick
@pytest.mark.parametrize("mended", ["0", "mended"])
@pytest.mark.parametrize("build", [[], ["--build=true"]])
def test_a_break_that_was_mended_is_not_the_culprit(repo, bisector, mended, build):
    commits = history(repo, 16, c4={"a": "1"}, c10={"a": mended}, c14={"b": "1"})
    done = bisector("commits", span(commits), "--run", ANY_BUG, *build, "--suspect", commits[4])
    assert (done.culprit, done.only["remedy"]) == (commits[14], "cures")
    assert f"at {commits[4][:12]}" in done.notes
    assert Path(done.only["patch"]).name == f"revert-{commits[14][:12]}.patch"


def test_two_breaks_that_both_hold_are_both_named(repo, bisector):
    commits = history(repo, 8, c2={"a": "1"}, c6={"b": "1"})
    done = bisector("commits", span(commits), "--run", ANY_BUG)
    assert done.culprit == commits[6]
    assert f"together with {commits[2][:12]} cures" in done.notes
    said = bisector.text("report")
    assert f"runs fail at {commits[5][:12]} with {commits[2][:12]} reverted" in " ".join(
        said.out.split()
    )
    assert bisector("verify").only["remedy"] == "cures"


@pytest.mark.parametrize(
    ("later", "remedy", "said"),
    [
        ({"a": "1, reworded"}, "conflicts", "A revert conflicts with"),
        ({"b": "needs new"}, "unknown", "the build failed"),
    ],
)
def test_the_culprit_stands_where_no_cure_can_be_shown(repo, bisector, later, remedy, said):
    commits = history(repo, 8, c3={"a": "1", "new": ""}, c6=later)
    build = "! grep -q new b || [ -e new ]"
    done = bisector("commits", span(commits), "--build", build, "--run", ANY_BUG)
    assert (done.culprit, done.only["remedy"], done.only["patch"]) == (commits[3], remedy, None)
    assert said in done.notes


@pytest.mark.quick
def test_a_break_that_was_mended_after_the_next_one_is_not_the_culprit(repo, bisector):
    commits = history(repo, 10, c2={"a": "1"}, c6={"b": "1"}, c8={"a": "mended"})
    done = bisector("commits", span(commits), "--run", ANY_BUG)
    assert (done.culprit, done.only["remedy"]) == (commits[6], "cures")
    assert f"also broke at {commits[2][:12]}" in done.notes


def test_a_slowdown_that_was_mended_is_not_the_culprit(repo, bisector):
    commits = history(repo, 12, c2={"a": "50"}, c10={"a": "1"}, c11={"b": "10"})
    run = "--run=echo took $((100 + $(cat a) + $(cat b)))"
    assert bisector("commits", span(commits), run, TOOK).culprit == commits[11]


@pytest.mark.parametrize("last", ["50", "100"])
def test_a_slowdown_that_was_reverted_and_came_back(repo, bisector, last):
    commits = history(repo, 12, c2={"a": "100"}, c10={"a": "0"}, c11={"a": last})
    done = bisector("commits", span(commits), "--run=echo took $((100 + $(cat a)))", TOOK)
    assert done.culprit == commits[11]


def test_a_nan_that_came_and_went_is_not_the_slowdown(repo, bisector):
    commits = repo.states((2, "t=100"), (7, "t=nan"), (2, "t=100"), (2, "t=200"))
    done = bisector("commits", span(commits), "--run", f"{CHECK}; echo took $t", TOOK)
    assert done.culprit == commits[11]


def test_a_control_that_measures_otherwise_has_been_noticed(repo, bisector):
    commits = history(repo, 2, c2={"a": "1"})
    done = bisector(
        "commits", span(commits), "--run=echo took $((1000 + $(cat a || echo 4000)))", TOOK
    )
    assert done.only["verdict"] == "no_change"


def test_a_revert_and_a_second_break_after_a_rename(repo, bisector):
    text = "".join(f"line {letter}\n" for letter in "abcdefghijklmnop") + "bug = {}\n"
    commits = [repo.commit({"old": text.format(0)}), repo.commit({"old": text.format(1)})]
    commits += (repo.commit() for _ in range(6))
    repo.git("mv", "old", "new")
    commits += (repo.commit({"new": text.format(bug)}) for bug in (1, 0, 1))
    run = "--run=! grep -qs 'bug = 1' old new"
    assert bisector("commits", span(commits), run, "--suspect", commits[1]).culprit == commits[-1]


def test_a_merge_that_brings_back_a_reverted_break(repo, bisector):
    commits = history(repo, 8, c1={"a": "1"}, c7={"a": "0"})
    repo.branch("copy", commits[0])
    copy = repo.commit({"a": "1"}, "The same break, on a branch")
    repo.git("checkout", "-q", "main")
    commits.append(repo.merge("copy"))
    done = bisector("commits", span(commits), "--run", ANY_BUG, "--suspect", commits[1])
    assert done.culprit == copy


def test_a_conflict_that_is_resolved_for_the_side_that_still_has_the_break(repo, bisector):
    commits = history(repo, 8, c1={"a": "1"}, c7={"a": "0"})
    repo.branch("stale", commits[1])
    repo.commit({"a": "1, reworded"})
    repo.git("checkout", "-q", "main")
    commits.append(repo.merge("-Xtheirs", "stale"))
    done = bisector("commits", span(commits), "--run", ANY_BUG, "--suspect", commits[1])
    assert done.culprit == commits[-1]


def test_a_commit_that_only_moves_the_bug_is_not_the_culprit(repo, bisector):
    commits = history(repo, 8, c3={"a": "1"}, c6={"a": "see b", "b": "1"})
    done = bisector("commits", span(commits), "--run", ANY_BUG)
    assert (done.culprit, done.only["remedy"]) == (commits[3], "conflicts")


def test_a_commit_that_was_reverted_and_has_landed_again(repo, bisector):
    commits = history(repo, 14, c2={"a": "1"}, c11={"a": "0"}, c13={"a": "1"})
    done = bisector("commits", span(commits), "--run", ANY_BUG, "--suspect", commits[2])
    assert done.culprit == commits[13]


def test_a_line_that_was_mended_in_other_words_and_broken_as_before(repo, bisector):
    edits = {"c1": "v = 0", "c3": "v = 1", "c11": "v = (0)", "c13": "v = 1"}
    commits = history(repo, 14, **{at: {"a": f"{line}\n"} for at, line in edits.items()})
    done = bisector("commits", span(commits), "--run", ANY_BUG, "--suspect", commits[3])
    assert done.culprit == commits[13]


def test_a_mend_that_a_stale_build_hides(repo, bisector):
    edits = {"c2": {"a": "1", "b": "touched"}, "c8": {"a": "0"}, "c9": {"a": "1, anew"}}
    commits = history(repo, 16, **edits)
    build = "cmp -s b seen || { cp a built; cp b seen; }"  # a is like a header that make misses
    steps = "--build", build, "--run=! grep -q 1 built"
    done = bisector("commits", span(commits), *steps, *(f"--suspect={c}" for c in commits[8:10]))
    assert done.culprit == commits[9]


def test_a_metrics_newer_end_is_not_compared_with_itself(repo, bisector):
    """The commit before it might have mended the slowdown, but does not build."""
    edits = {"c1": {"a": "1"}, "c4": {"a": "1, anew", "b": "1"}, "c5": {"b": "0"}}
    commits = history(repo, 5, **edits)
    steps = "--build=grep -q 0 b", "--run=echo took 1$(head -c1 a)"
    assert bisector("commits", span(commits), *steps, TOOK, "--max-runs=400").culprit == commits[1]


@pytest.mark.parametrize("length", [14, 15])
@pytest.mark.parametrize("reworded", [{}, {"a": "1, reworded"}])
def test_a_mend_that_an_overlapping_break_hides(repo, bisector, length, reworded):
    mended = {"c2": {"a": "1"}, "c3": reworded, "c5": {"b": "1"}, "c10": {"a": "0"}}
    commits = history(repo, length, **mended, c12={"b": "0"}, c14={"a": "1, anew"})
    done = bisector("commits", span(commits), "--run", ANY_BUG, "--suspect", commits[2])
    assert done.culprit == commits[14]


@pytest.mark.parametrize(
    "build",
    [
        "git archive HEAD | tar -xO | grep -c mend > built || true",
        "git ls-files | grep -c mend > built || true",
        "git diff-index --quiet HEAD; ls | grep -c mend > built || true",
    ],
)
def test_a_build_that_asks_git_for_the_files_sees_the_revert(repo, bisector, build):
    commits = history(repo, 6, c1={"mend": "mend\n"}, c3={"mend": None})[1:]
    done = bisector("commits", span(commits), "--build", build, "--run", "grep -q 1 built")
    assert (done.culprit, done.only["remedy"]) == (commits[2], "cures")


def test_ends_that_differ_are_not_called_flaky_when_the_budget_runs_out(repo, bisector):
    commits = history(repo, 14, c2={"a": "1"}, c9={"a": "0"}, c13={"b": "1"})
    search = "commits", span(commits), "--run", ANY_BUG, "--suspect", commits[2]
    said = [bisector.text(*search, f"--max-runs={runs}").out for runs in range(8, 18)]
    assert any("do not yet show whether" in each for each in said)
    assert not any("flaky" in each or "no difference" in each for each in said)


def test_a_break_that_went_with_its_file_is_not_the_culprit(repo, bisector):
    commits = history(repo, 10, c2={"a": "1"}, c4={"a": "1, again"}, c6={"a": "1, once more"})
    repo.git("rm", "a")
    commits += (repo.commit(files) for files in (None, {"b": "1"}, None))
    run = "! grep -sq 1 a b"
    done = bisector("commits", span(commits), "--run", run, "--suspect", commits[2])
    assert done.culprit == commits[-2]
    assert f"also broke at {commits[2][:12]}" in done.notes


def test_a_machine_that_goes_bad_after_one_point_has_passed(repo, bisector, marks):
    commits = history(repo, 14, c5={"a": "1"})
    sick = 'echo >> "$MARKS/runs"; [ $(wc -l < "$MARKS/runs") -lt 8 ] || { echo lost; exit 1; }'
    done = bisector("commits", span(commits), "--run", f"{sick}; {ANY_BUG}")
    assert done.status == 3, done.err


def test_the_patch_applies_though_a_secret_is_a_word_of_it(repo, bisector, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    commits = history(repo, 4, c1={"a": "postgres\n0\n"}, c3={"a": "postgres\n1\n"})
    repo.git("apply", bisector("commits", span(commits), "--run", ANY_BUG).only["patch"])
    assert (repo.path / "a").read_text() == "postgres\n0\n"


def test_a_stale_build_in_place_costs_builds_but_misleads_nothing(repo, bisector):
    commits = history(repo, 8, c5={"a": "1"})
    repo.recipe(build={"incremental": False})
    steps = "--build", "[ -e built ] || cp a built", "--run", "grep -q 0 built"
    done = bisector("commits", span(commits), *steps)
    assert (done.culprit, done.only["remedy"]) == (commits[5], "cures")
    assert "did not follow the commit" in done.notes


def test_a_fix_has_no_cure(repo, bisector):
    commits = repo.states((2, FAIL), (2, PASS))
    assert bisector("commits", span(commits), "--run", CHECK).only["remedy"] is None


def test_a_rare_failure_at_the_newer_end_comes_before_an_old_fix(repo, bisector, marks):
    rare = 'echo >> "$MARKS/runs"; [ $(( $(wc -l < "$MARKS/runs") % 3 )) != 0 ] || exit 3'
    commits = repo.states((2, FAIL), (5, PASS), (2, rare))
    done = bisector("commits", span(commits), "--run", CHECK)
    assert (done.culprit, done.only["change"]) == (commits[7], "broke")


def test_a_slowdown_is_cured_too(repo, bisector):
    commits = history(repo, 4, c2={"a": "5"})
    done = bisector("commits", span(commits), "--run=echo took 1$(cat a)", TOOK)
    assert (done.culprit, done.only["remedy"]) == (commits[2], "cures")


def test_a_commit_that_is_lucky_twice_is_not_taken_for_good(repo, bisector, marks):
    commits = repo.states((4, PASS), (5, FAIL))
    repo.recipe(build={"incremental": False})
    build = f'{COUNT}; if grep -qx 4 number && [ $(grep -c "^4 $" "$MARKS/builds") -le 2 ]'
    build += f' && ! grep -q "4 built" "$MARKS/builds"; then echo "{PASS}" > state; fi'
    done = bisector("commits", span(commits), "--build", build, "--run", CHECK)
    assert f"Likely culprit: {commits[5][:12]}" in done.err
    assert done.culprit == commits[4]


def test_a_revert_that_fails_with_the_good_sides_files_shows_that_builds_vary(
    repo, bisector, marks
):
    commits = repo.states((4, PASS), (2, FAIL))
    build = f"""
        cp state program; cat number
        [ $BISECTOR_COMMIT = {commits[4]} ] || exit 0
        echo >> "$MARKS/lucky"; [ $(wc -l < "$MARKS/lucky") -gt 4 ] || echo "{PASS}" > program
    """
    repo.recipe(build={"run": build}, test={"run": ". ./program"})
    done = bisector("commits", span(commits))
    assert f"Likely culprit: {commits[5][:12]}" in done.err
    assert done.culprit == commits[4]


def test_a_damaged_install_of_a_driver_is_not_blamed(repo, bisector, marks):
    install = (
        'if [ "$BISECTOR_DRIVER" = 5 ] && mkdir "$MARKS/once" 2>/dev/null; then echo 99\n'
        'else echo "$BISECTOR_DRIVER"; fi > "$BISECTOR_DRIVER_DIR/lib"'
    )
    test = {"run": '[ $(cat "$BISECTOR_DRIVER_DIR/lib") -lt 7 ]'}
    repo.commit()
    repo.recipe(driver={"list": "seq 1 9", "install": install}, test=test)
    assert bisector("drivers", 1, 9).culprit == "7"
    assert (marks / "once").exists()
    assert bisector("run", "--driver=5").status == 0


def test_what_a_culprit_needs_rests_on_no_stray_failure(repo, bisector, marks):
    repo.commit()
    for name, value in (("good", 0), ("bad", 1)):
        (marks / name).write_text("".join(f"V{number}={value}\n" for number in range(1, 5)))
    run = 'case $V1$V2$V3$V4 in 0001) ! mkdir "$MARKS/once" 2>/dev/null;; ?1?1) exit 1;; esac'
    done = bisector("env", marks / "good", marks / "bad", "--run", run)
    assert (done.culprit, done.only["needs"]) == ("V4=1", ["V2=1"])


@pytest.mark.parametrize(
    ("good", "bad", "culprit"),
    [
        ("-O2 -fast -no-finite", "-O3 -no-finite -fast", "the order of the lines"),
        ("inline dce", "inline dce inline", "inline"),
    ],
)
def test_each_end_of_env_is_its_list_exactly(repo, bisector, marks, good, bad, culprit):
    repo.commit()
    for name, words in (("good", good), ("bad", bad)):
        (marks / name).write_text(words.replace(" ", "\n"))
    run = f'[ "$(echo $(cat "$BISECTOR_ENV_FILE"))" != "{bad}" ]'
    assert bisector("env", marks / "good", marks / "bad", "--run", run).culprit == culprit


def test_commits_with_equal_trees_that_a_script_tells_apart(repo, bisector):
    files = {"number": "", "t.sh": "[ $(git rev-list --count HEAD) -lt 5 ]"}
    commits = repo.line(8, lambda n: files | {"group": str((n + 2) // 4)})
    assert bisector("commits", span(commits), "--run=sh t.sh").culprit == commits[4]


def test_a_replaced_commit_is_checked_out_as_git_does(repo, bisector):
    commits = repo.states((3, PASS), (2, FAIL))
    stand_in = repo.git("commit-tree", "-p", commits[1], "-m", "Other", f"{commits[4]}^{{tree}}")
    repo.git("replace", commits[2], stand_in)
    assert bisector("commits", span(commits), "--run", CHECK).culprit == commits[2]


@pytest.mark.quick
@pytest.mark.parametrize("run", ["sh t.sh | tee log", "sh t.sh && echo ok\necho done"])
def test_a_hidden_exit_status_is_no_reason_for_no_change(repo, bisector, run):
    commits = repo.line(4, lambda n: {"t.sh": "[ $(cat number) -lt 2 ]"})
    done = bisector("commits", span(commits), "--run", run, QUICKLY)
    assert done.only["verdict"] == "untestable"
    assert "and also without the 1 changed file" in done.only["summary"]
    assert "hides its exit status" in done.notes


def test_a_control_can_enter_the_folder_of_the_build(repo, bisector):
    commits = repo.line(4, lambda n: {"t": "[ $(cat ../number) -lt 2 ]"})
    steps = "--build=mkdir out; cp t out", "--run=cd out && sh t | tee log"
    done = bisector("commits", span(commits), *steps, QUICKLY)
    assert done.only["verdict"] == "untestable"


def test_a_pipe_into_grep_keeps_its_meaning(repo, bisector):
    commits = repo.line(4, lambda n: {})
    run = "(cat number; exit 1) | grep -q '[01]'"
    assert bisector("commits", span(commits), "--run", run).culprit == commits[2]


@pytest.mark.parametrize(
    ("program", "verdict"), [('"$MARKS/app"', "untestable"), ("app", "no_change")]
)
def test_a_test_that_runs_another_copy_is_found_out(repo, bisector, marks, program, verdict):
    commits = repo.line(2, lambda n: {"t.sh": f"sh {program} # {n}"})
    (marks / "app").write_text(PASS)
    steps = "--build", f"echo '{PASS}' > app", "--run=sh t.sh"
    assert bisector("commits", span(commits), *steps, QUICKLY).only["verdict"] == verdict


@pytest.mark.parametrize(
    ("run", "unused"), [("true", True), ('cat "$BISECTOR_DRIVER_DIR/lib"', False)]
)
def test_a_driver_that_is_not_in_effect_makes_the_headline(repo, bisector, run, unused):
    repo.commit()
    driver = {"list": "seq 1 3", "install": 'touch "$BISECTOR_DRIVER_DIR/lib"'}
    repo.recipe(driver=driver, test={"run": run})
    result = bisector("drivers", 1, 3, QUICKLY).only
    assert (result["verdict"], "also without" in result["summary"]) == ("no_change", unused)


@pytest.mark.parametrize("build", [[], ["--build=true"]])
def test_a_variable_that_changes_before_resuming_gives_todays_answer(
    repo, bisector, monkeypatch, build
):
    commits = repo.line(16, lambda n: {"t.sh": '[ $(cat number) -lt "$LIMIT" ]'})
    command = "commits", span(commits), "--run=sh t.sh", *build
    monkeypatch.setenv("LIMIT", "13")
    stopped = bisector(*command, "--max-runs=9")
    monkeypatch.setenv("LIMIT", "3")
    done = bisector(*command)
    assert (done.culprit, done.report["id"]) == (commits[3], stopped.report["id"])
    # A reused build from before the change looks just like a stale one.
    assert ("a reused one" if build else "before the environment changed") in done.notes


def test_another_ci_job_costs_no_build_before_the_proof(repo, bisector, monkeypatch):
    commits = history(repo, 16, c11={"a": "1"})
    command = "commits", span(commits), "--build=: $JOB", "--run", ANY_BUG

    def builds_in_jobs(*names):
        for name, budget in zip(names, (["--max-runs=2", "--fresh"], []), strict=True):
            monkeypatch.setenv("JOB", name)
            done = bisector(*command, *budget)
        assert done.culprit == commits[11]
        return done.err.partition("Likely culprit")[0].count(": building")

    assert builds_in_jobs("1", "2") == builds_in_jobs("1", "1")


def test_a_search_that_is_stopped_gives_one_range_and_no_false_suspect(repo, bisector):
    commits = repo.states((11, PASS), (6, FAIL))
    report = bisector("commits", span(commits), "--run", CHECK, "--max-runs=3").report
    assert report["results"][0]["candidates"] == report["progress"]["ranges"][0]["candidates"]
    alike = bisector.text("commits", span(commits[:9]), "--run", CHECK, "--max-runs=6").out
    assert "both ends pass" in alike
    assert "likeliest" not in alike


def test_the_cure_works_in_a_container(repo, bisector, busybox):
    commits = history(repo, 4, c2={"a": "1"})
    steps = {"build": {"run": "cp a built"}, "test": {"run": "grep -q 0 built"}}
    repo.recipe(container={"image": busybox, "network": "none"}, **steps)
    for _ in range(2):  # the second time, the newer end's build comes from the cache
        done = bisector("commits", span(commits))
        assert (done.culprit, done.only["remedy"]) == (commits[2], "cures")
