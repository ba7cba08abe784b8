"""Reports say what was found, and users' text stays text in all of them."""

import json
import os
import re
import shlex
import subprocess
from html import unescape

import pytest
from markdown_it import MarkdownIt
from support import CHECK, FAIL, PASS, Repo, needs, span

from bisector import text

pytestmark = pytest.mark.quick

MARKUP = (
    "<script>document.title='owned'</script><img src=x> [a](http://a.example) @someone #12 "
    "``` ` **b** \x1b[2J\x1b]0;title\x07 ##[error]x"
)
HOSTILE_LOG = (
    f"printf '%s\\n' '::error::owned' '  ::add-mask::x' '```' {shlex.quote(MARKUP)}; exit 1"
)


@pytest.fixture
def hostile(repo, bisector):
    """A search whose subject, test ID and log are all markup."""
    repo.git("remote", "add", "origin", "git@git.example:team/project.git")
    good, bad = repo.commit({"state": PASS}), repo.commit({"state": HOSTILE_LOG}, MARKUP)
    return bisector.text("commits", f"{good}..{bad}", "--run", CHECK, "--", f"::warning::{MARKUP}")


def test_the_text_report_and_its_command(repo, bisector):
    commits = repo.states((3, PASS), (3, FAIL))
    report = bisector.text("commits", span(commits), "--run", CHECK, "a b").out
    for part in (commits[3], "Test Author", "Commit 3", "a b", "| wrong result", "runs fail at"):
        assert part in report
    assert bisector.text("report").out == report
    command = shlex.split(re.search(r"reproduce +bisector (.*)", report)[1])
    again = bisector.text(*command)
    assert again.status == 1
    assert "FAIL       a b" in again.out
    assert bisector.text("report", re.search(r"Search (\S+):", report)[1]).out == report
    assert bisector.text("report", "1999").status == 2


def test_the_answer_comes_last(repo, bisector):
    commits = repo.states((3, PASS), (3, FAIL))
    report = bisector.text("commits", span(commits), "--run", CHECK).out
    answer = report.split("\n\n")[-1]
    assert answer.startswith(f"Broke at commit {commits[3][:12]}\n  subject    Commit 3")


def test_many_answers_end_in_a_summary_that_fits_a_screen(repo, bisector):
    repo.commit()
    tests = [f"case{number}" for number in range(1, 10)]
    run = '[ "$BISECTOR_DRIVER" -lt "${BISECTOR_TEST#case}" ]'
    report = bisector.text("drivers", "0", "9", "--run", run, *tests).out
    assert all(f"Broke at driver {number}" in report for number in range(1, 10))
    summary = report.split("\n\n")[-1].splitlines()
    assert summary[1:3] == ["Broke at driver 1", "  test       case1"]
    assert len(summary) <= 22


def test_a_terminal_gets_whole_words_and_whole_commands():
    command = "bisector commits ..v1 --run 'python model.py --batch 4' --timeout 90s"
    lines = text.wrapped(f"If it ever passed, look further back: {command}", 30)
    assert lines == ["If it ever passed, look", "further back:", command]


def test_the_page_has_every_probed_commit_and_the_diff(repo, bisector):
    commits = repo.states((9, PASS), (9, FAIL))
    progress = bisector.text("commits", span(commits), "--run", CHECK).err
    page = bisector.text("report", "--format=html").out
    probed = [number for number, commit in enumerate(commits) if commit[:12] in progress]
    assert len(probed) > 2
    assert set(re.findall(r"<td>Commit (\d+)</td>", page)) == set(map(str, probed))
    assert f"with {commits[9][:12]} reverted</code>" in page
    assert f'<span class="added">+{FAIL}</span>' in unescape(page)


def test_the_diff_hides_secrets_and_is_cut_short(repo, bisector):
    old, new = ("Zm9v" * 8 + f"QmFy{number}" for number in (1111, 2222))
    key = "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n".format
    good = repo.commit({"state": PASS, "a.pem": key(old), "b.env": f"API_TOKEN={old[::-1]}\n"})
    bad = repo.commit({"state": FAIL, "a.pem": key(new), "b.env": "", "z": "line\n" * 99_999})
    bisector.text("commits", f"{good}..{bad}", "--run", CHECK)
    page = bisector.text("report", "--format=html").out
    assert "BEGIN PRIVATE KEY" in page
    assert not any(secret in page for secret in (old, new, old[::-1]))
    assert f"`git show {bad}` has all of it" in page


def test_no_terminal_escape_or_workflow_command_gets_through(bisector, hostile):
    styles = ("json", "markdown", "html")
    reports = [bisector.text("report", "--format", style).out for style in styles]
    for output in (hostile.out, hostile.err, *reports):
        assert not re.search(r"[\x1b\x07]|^\s*::|##\[", output, re.M)
    assert json.loads(reports[0])["results"][0]["subject"] == MARKUP


def test_markdown_holds_users_text_only_as_code(repo, bisector, hostile):
    report = bisector.text("report", "--format=markdown").out
    page = MarkdownIt("commonmark", {"html": True}).render(report)
    assert "@someone" in page
    prose = re.sub(r"<code>.*?</code>", "", page, flags=re.S)
    assert not re.search("script|img|someone|#12|owned|<strong>b", prose)
    culprit = repo.git("rev-parse", "HEAD")
    assert re.findall('href="(.*?)"', prose) == [
        f"https://git.example/team/project/commit/{culprit}"
    ]


def test_the_fingerprint_follows_the_culprit(repo, bisector):
    commits = repo.states((2, PASS), (3, FAIL), (1, PASS))
    wide, narrow, other = (
        bisector("commits", span(ends), "--run", CHECK).report["fingerprint"]
        for ends in (commits[:5], commits[1:3], commits[3:])
    )
    assert wide == narrow != other
    assert f"bisector-{other}" in bisector.text("report", "--format=markdown").out


def test_the_step_summary_stays_within_its_limit(repo, bisector, tmp_path, monkeypatch):
    summary = tmp_path / "summary.md"
    summary.write_text("x" * (2**20 - 3000))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    repo.commit()
    bisector("run", "--run", "seq 1000; exit 1", *range(50))
    added = summary.read_text().lstrip("x")
    assert summary.stat().st_size <= 2**20
    assert added.startswith("## bisector")
    assert "Cut short" in added
    assert added.count("```") % 2 == 0


@pytest.fixture
def browse(bisector, tmp_path):
    """Opens the latest report in a frame in Chromium, and evaluates an expression of `page`."""

    def evaluate(expression, scheme="light"):
        (tmp_path / "report.html").write_text(bisector.text("report", "--format=html").out)
        (tmp_path / "frame.html").write_text(
            "<iframe src=report.html width=1000></iframe><output></output><script>"
            "onload = () => { const page = frames[0].document; "
            f"document.querySelector('output').textContent = JSON.stringify({expression}) }}"
            "</script>"
        )
        options = [
            *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
            *("--disable-background-networking", "--disable-component-update"),
            *("--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files"),
            f"--blink-settings=preferredColorScheme={int(scheme == 'light')}",
            f"--user-data-dir={tmp_path}/profile",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
        ]
        command = ["chromium", *options, "--dump-dom", (tmp_path / "frame.html").as_uri()]
        dom = subprocess.check_output(command, text=True, env=os.environ | {"TMPDIR": "/tmp"})
        return json.loads(unescape(re.search("<output>(.*?)</output>", dom, re.S)[1]))

    return evaluate


@needs("chromium")
def test_the_page_in_light_and_dark(hostile, browse):
    look = """{
        title: page.title,
        first: page.body.innerText.trim().split("\\n")[0],
        text: page.body.innerText,
        foreign: page.querySelectorAll("script, img, link, iframe, [src]").length,
        marks: [...page.querySelectorAll(".mark text")].map(mark => mark.textContent[0]),
        colours: ["color", "backgroundColor"].map(name => getComputedStyle(page.body)[name]),
    }"""
    light, dark = browse(look), browse(look, "dark")
    assert light["first"].startswith("Broke at commit")
    assert "<script>document.title='owned'</script>" in light["text"]
    assert (light["title"].startswith("bisector"), light["foreign"]) == (True, 0)
    assert light["marks"] == ["✓", "✗"], "outcomes differ by shape, not by colour alone"

    def brightness(seen):
        return [sum(map(int, re.findall(r"\d+", colour))) / 3 for colour in seen["colours"]]

    (ink, paper), (dark_ink, dark_paper) = brightness(light), brightness(dark)
    assert paper - ink > 180
    assert dark_ink - dark_paper > 180


@needs("chromium")
def test_the_page_for_a_metric_and_a_grid(repo, bisector, browse):
    commits = repo.states((2, "echo 10"), (2, "echo 20"))
    repo.recipe(build={"confirm": False}, test={"run": CHECK})  # a revert's runs are not drawn
    runs = bisector("commits", span(commits), r"--metric=\d+").report["cost"]["runs"]
    assert browse('page.querySelectorAll(".plot circle").length') == runs

    repo.recipe(driver={"versions": list("1234")}, test={"run": "[ $BISECTOR_DRIVER != 3 ]"})
    bisector("drivers", "1", "4", "--all")
    assert browse('page.querySelector(".grid tbody").innerText').split()[-4:] == list("✓✓✗✓")


def test_a_failure_on_a_repeat_is_told_at_once(repo, bisector, marks):
    repo.commit()
    fails_third_time = 'echo >> "$MARKS/runs"; [ $(wc -l < "$MARKS/runs") != 3 ]'
    done = bisector.text("run", "--run", fails_third_time, "--repeat=5")
    told = [line.partition(": ")[2] for line in done.err.splitlines()]
    assert told == ["the test passes", "on a repeat, the test fails (exit 1)"]


def test_the_default_search_is_the_latest_of_this_project(repo, bisector, tmp_path):
    other = Repo(tmp_path / "other")
    here, there = repo.states((2, PASS), (2, FAIL)), other.states((3, PASS), (2, FAIL))
    bisector("commits", span(here), "--run", CHECK)
    bisector("commits", span(there), "--run", CHECK, cwd=other.path)
    (repo.path / "sub").mkdir()
    assert bisector("report", cwd=repo.path / "sub").culprit == here[2]
    assert bisector("report", cwd=tmp_path).culprit == there[3]
    assert here[2][:12] in bisector.text("verify").out

    third = Repo(tmp_path / "third")
    third.commit()
    for command in (("mark", "HEAD", "good"), ("verify",), ("report", "--bundle=b")):
        refused = bisector.text(*command, cwd=third.path)
        assert (refused.status, f"the one in {other.path}" in refused.err) == (2, True)
    assert bisector("report", cwd=other.path).report["finished"]


def test_a_measurement_gets_no_tick_in_the_table_of_probes(repo, bisector):
    commits = repo.line(4, lambda n: {"speed": f"took {20 if n >= 2 else 10}"})
    bisector("commits", span(commits), "--run=cat speed", r"--metric=took (\d+)")
    table = bisector.text("report", "--format=html").out.partition('<table class="probed">')[2]
    assert "median 20 in" in table
    assert "✓" not in table.partition("</table>")[0]


def test_the_commands_by_hand_work_when_pasted(repo, bisector, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2hunter2")
    commits = repo.states((2, PASS), (2, FAIL))
    run = 'echo "$HF_TOKEN" > "$OUT"; cat "$OUT"; [ -f state ] && . "$BISECTOR_SCRATCH/state"'
    repo.recipe(
        env={"HF_TOKEN": "${HF_TOKEN}", "OUT": "${BISECTOR_SCRATCH}/out"},
        build={"run": 'mkdir -p build; cd build; cp ../state "$BISECTOR_SCRATCH"'},
        test={"run": run},
    )
    bisector("commits", span(commits))
    markdown = bisector.text("report", "--format=markdown").out
    *_, by_hand = (t.content for t in MarkdownIt().parse(markdown) if t.type == "fence")
    assert by_hand.startswith(f"# At {commits[2][:12]}:")
    assert repo.sh(by_hand).stdout.splitlines() == ["hunter2hunter2", "wrong result"]


def test_the_report_names_the_subfolder_that_the_search_ran_in(repo, bisector):
    commits = [repo.commit({"sub/state": state}) for state in (PASS, FAIL)]
    done = bisector.text("commits", span(commits), "--run", CHECK, cwd=repo.path / "sub")
    assert "\n  in folder  sub\n" in done.out
