"""Secrets are hidden and may rotate. Other variables are shown, and bear on what resumes."""

import os
from pathlib import Path

import pytest
from support import CHECK, FAIL, PASS, PYTEST, span
from test_upgrade import release_1  # noqa: F401

from bisector import redaction
from bisector.storage.logs import scrub

pytestmark = pytest.mark.quick

GENERATED = "ghp_0aB1cD2eF3gH4iJ5kL6mN7oP"
BREAKS_AT = '[ "$(cat number)" -lt {} ]'


@pytest.mark.parametrize(
    "variable",
    [
        "HF_TOKEN=hunter2",
        "GITHUB_TOKEN=hunter2",
        "npm_config__authToken=hunter2",
        "CLIENT_SECRET_2=hunter2",
        "PGPASSWORD=swordfish",
        "DB_PASSWORD=20240101",
        "DB_PASS=swordfish",
        "AWS_SECRET_ACCESS_KEY=a/b+c/d",
        "OPENAI_API_KEY=sk-abc",
        f"GITHUB_TOKEN_RO={GENERATED}",
        "DEPLOY_KEY=123e4567-e89b-12d3-a456-426614174000",
    ],
)
def test_secrets(monkeypatch, variable):
    name, value = variable.split("=")
    monkeypatch.setenv(name, value)
    assert redaction.is_secret(name, value)
    assert redaction.redact(f"as user_{value}x") == "as user_***x"


@pytest.mark.parametrize(
    "variable",
    [
        "TOKENIZER=llama3",
        "MAX_NUM_TOKENS=131072",
        "MAX_TOKEN=131072",
        "PAD_TOKEN_ID=128004",
        "EOS_TOKEN=<|endoftext|>",
        "MOE_TOKEN_DISPATCHER_TYPE=alltoall",
        "HF_TOKEN_PATH=/run/token",
        "USE_TOKEN=true",
        "SECRETARY=someone",
        f"CACHE_KEY={GENERATED[4:]}",
    ],
)
def test_settings(monkeypatch, variable):
    name, value = variable.split("=")
    monkeypatch.setenv(name, value)
    assert not redaction.is_secret(name, value)
    assert redaction.redact(f"test_{value} {value}") == f"test_{value} {value}"


def test_a_value_in_doubt_is_hidden_but_spoils_no_name(monkeypatch):
    monkeypatch.setenv("LLVM_PASS", "instcombine")
    assert not redaction.is_secret("LLVM_PASS", "instcombine")
    assert redaction.redact("test_instcombine: instcombine") == "test_instcombine: ***"


def test_a_test_named_after_a_setting_keeps_its_name(repo, bisector, monkeypatch):
    monkeypatch.setenv("TOKENIZER", "llama3")
    commits = repo.states((2, PASS), (1, FAIL))
    done = bisector("commits", span(commits), "test_llama3", "--run", f'echo "$1"; {CHECK}')
    assert done.only["reproduce"].endswith(" test_llama3")
    assert "test_llama3" in done.only["excerpt"]


@pytest.mark.parametrize(
    ("name", "env", "used"),
    [
        ("MAX_NUM_TOKENS", {"LIMIT": "${MAX_NUM_TOKENS}"}, "$LIMIT"),
        ("MODEL_PATH", {"MODEL_PATH": "${MODEL_PATH}"}, "$MODEL_PATH"),
    ],
)
def test_a_changed_variable_starts_a_new_search(repo, bisector, monkeypatch, name, env, used):
    commits = repo.line(16, lambda _: {})
    repo.recipe(env=env)
    command = ("commits", span(commits), "--run", BREAKS_AT.format(used))
    monkeypatch.setenv(name, "3")
    first = bisector(*command, "--max-runs=4")
    monkeypatch.setenv(name, "13")
    assert bisector(*command).culprit == commits[13]
    monkeypatch.setenv(name, "3")
    resumed = bisector(*command)
    assert (resumed.report["id"], resumed.culprit) == (first.report["id"], commits[3])


def test_rotated_secrets_and_a_new_login_resume_and_are_stored_nowhere(repo, bisector, monkeypatch):
    commits = repo.states((3, PASS), (3, FAIL))
    run = f'echo "$LOGIN $GITHUB_TOKEN" >&2; : $INDEX $PATH $GITHUB_RUN_ID; {CHECK}'
    repo.recipe(env={"LOGIN": "${HF_TOKEN}"}, test={"run": run})
    reports = []
    for night, budget in (("one", 2), ("two", 99)):
        for name in ("HF_TOKEN", "GITHUB_TOKEN"):
            monkeypatch.setenv(name, f"hunter2-{name}-{night}")
        monkeypatch.setenv("INDEX", f"https://me:{night}@index.example")
        monkeypatch.setenv("GITHUB_RUN_ID", night)
        monkeypatch.setenv("PATH", f"/{night}", prepend=":")
        reports.append(bisector("commits", span(commits), f"--max-runs={budget}"))
    assert (reports[1].report["id"], reports[1].culprit) == (reports[0].report["id"], commits[3])
    assert "*** ***" in reports[1].only["excerpt"]
    files = [file for file in Path(os.environ["BISECTOR_HOME"]).rglob("*") if file.is_file()]
    assert any(file.suffix == ".log" for file in files)
    assert [file for file in files if b"hunter2" in file.read_bytes()] == []


def test_a_log_is_scrubbed_across_chunks_but_no_link_is_followed(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", GENERATED)
    (logs := tmp_path / "logs").mkdir()
    (logs / "test.log").write_text(f"{GENERATED}\n" * 100_000)
    (own := tmp_path / "own").write_text(GENERATED)
    (logs / "link").symlink_to(own)
    scrub(logs)
    assert set((logs / "test.log").read_text().split()) == {"*" * len(GENERATED)}
    assert own.read_text() == GENERATED


def test_clean_scrubs_the_logs_of_a_killed_search(repo, bisector, monkeypatch):
    repo.commit()
    bisector("run", "--run=echo hunter2x")
    (log,) = Path(os.environ["BISECTOR_HOME"]).rglob("test-1.log")
    monkeypatch.setenv("MY_TOKEN", "hunter2x")
    bisector.text("clean")
    assert log.read_text() == "********\n"


def test_what_pytest_leaves_of_a_long_secret_is_hidden(tmp_path, monkeypatch):
    monkeypatch.setenv("SVC_TOKEN", "Qw7rT9yUi3oPa5sDf1gHj8kLz2xCv4bNm6QAZ0wsxEDC")
    shortened = "é 'Basic Qw7rT9...Nm6QAZ0wsxEDC'"
    assert redaction.redact(shortened) == "é 'Basic ***...***'"
    (tmp_path / "test.log").write_text(shortened)
    scrub(tmp_path)
    assert (tmp_path / "test.log").read_text() == f"é 'Basic {'*' * 6}...{'*' * 13}'"


def test_which_searches_of_release_1_go_on(repo, bisector, release_1, monkeypatch):  # noqa: F811
    commits = repo.line(16, lambda _: {})
    command = ("commits", span(commits), "--run", BREAKS_AT.format("$LIMIT"), "--max-runs=3")

    def after_release_1(env, **variables):
        repo.recipe(env=env)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return release_1(*command).report["id"], bisector(*command).report["id"]

    then, now = after_release_1({"LIMIT": "${MAX_NUM_TOKENS}"}, MAX_NUM_TOKENS="3")
    assert then != now
    then, now = after_release_1({"LOGIN": "${HF_TOKEN}"}, HF_TOKEN="hunter2", LIMIT="3")
    assert then == now


@pytest.mark.parametrize(
    "line",
    [
        "curl -sSu me:{} https://example.org",
        "curl --user 'me:{}' https://example.org",
        "sshpass -p {} ssh board",
        "docker login -u me -p '{}'",
        "curl 'https://example.org/a.tar?access_token={}&page=2'",
        "cmake -DAPI_TOKEN={} ..",
        "mysql -u me -p{} results",
        "redis-cli -h board -a {} ping",
        "wandb login {}",
        "machine example.org login me password {}",
        "<password>{}</password>",
        "curl -H 'Authorization: Bearer {}'",
        "+ WANDB_API_KEY={}",
        "upload --api-key {} file",
        '{{"password": "{}"}}',
        "api_key = '{}'",
        "cloning with ghp_{}AbCdEfGhIjKlMnOpQrStUv",
        "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0\nAQEFAASCBKcwggSj{}\n",
    ],
)
def test_a_secret_is_known_by_its_place_or_its_shape(line):
    shown = redaction.redact(line.format("hunter2x"))
    assert ("hunter2x" in shown, "***" in shown) == (False, True)


@pytest.mark.parametrize(
    "line",
    [
        "LLVM_PASS=AggressiveInstCombinePass opt x.ll",
        "OPT_PASS=AArch64LoadStoreOptimizer LLVM_PASS=mem2reg",
        "A_TOKEN=$OTHER_ONE make --token-limit 131072",
        "error: unexpected token: identifier",
        "    token = lexer.next_token()",
        "docker run -u 1000:1000 -p 8080:80 image",
        "hf_device_map_with_a_rather_long_name at 3b18e512dba79e4c8300dd08aeb37f8e728b8dad",
    ],
)
def test_what_only_resembles_a_secret_is_shown(line):
    assert redaction.redact(line) == line


def everything_said(bisector, done):
    reports = [bisector.text("report", "--format", each).out for each in ("markdown", "html")]
    journals = Path(os.environ["BISECTOR_HOME"]).glob("searches/*/journal.jsonl")
    return "\n".join([done.out, done.err, *reports, *map(Path.read_text, journals)])


def test_secrets_of_commands_and_scripts_reach_no_report(repo, bisector):
    commits = repo.states((1, PASS), (1, FAIL))
    script = f': curl -u me:hunter2a\nset -x\n. ./.env\necho "$WANDB_API_KEY $HF_TOKEN"\n{CHECK}'
    repo.write({"t.sh": f"# only in the script\n{script}", ".env": "HF_TOKEN=hunter2b"})
    run = "WANDB_API_KEY=hunter2c sh t.sh"
    done = bisector("commits", span(commits), "--run", run, "--overlay=.env")
    assert (done.culprit, done.report["scripts"]) == (commits[1], ["t.sh"])
    assert "*** ***" in done.only["excerpt"]
    assert "hunter2" not in everything_said(bisector, done)
    assert "only in the script" not in everything_said(bisector, done)


def test_a_secret_that_pytest_prints_in_pieces_is_hidden(repo, bisector, monkeypatch):
    monkeypatch.setenv("SSH_KEY", "first-hunter2-line\nsecond-hunter2-line")
    monkeypatch.setenv("API_TOKEN", "hunter2-start" + "0123456789" * 60 + "hunter2-end")
    test = (
        "import os\ndef check(a, b): assert b == 'x'\n"
        "def test_it(): check(os.environ['SSH_KEY'], os.environ['API_TOKEN'])"
    )
    repo.commit({"test_a.py": test})
    done = bisector("run", "--runner=pytest", "--run", PYTEST)
    assert "***" in done.only["excerpt"]
    assert "hunter2" not in everything_said(bisector, done)


def test_stars_in_a_command_are_no_secret(repo, bisector):
    good = repo.commit({"state": PASS})
    repo.commit({"state": FAIL})
    bisector("commits", f"{good}..", "--run", f'echo "*** start"; {CHECK}')
    assert bisector("verify").only["remedy"] == "cures"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_PASSWORD", "hunter2\\n'x"),
        ("MYSQL_PWD", "hunter2x"),
        ("SLACK_WEBHOOK_URL", "https://example.org/hunter2x"),
        ("STORAGE", "AccountName=me;AccountKey=hunter2x;Suffix=net"),
        ("DATABASE_URL", "postgres://me:hunter2x@example.org"),
    ],
)
def test_a_secret_in_another_spelling_or_inside_a_value(tmp_path, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    (log := tmp_path / "test.log").write_text(printed := f"{value}\n{value!r}")
    scrub(tmp_path)
    assert "hunter2" not in redaction.redact(printed) + log.read_text()


def files_with(secret):
    files = (path for path in Path(os.environ["BISECTOR_HOME"]).rglob("*") if path.is_file())
    return [path for path in files if secret.encode() in path.read_bytes()]


def test_a_secret_in_a_commits_subject_is_hidden(repo, bisector, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    good = repo.commit({"state": PASS})
    repo.commit({"state": FAIL}, "Log in with hunter2hunter2")
    done = bisector("commits", f"{good}..", "--run", CHECK)
    assert done.only["subject"] == "Log in with ***"
    assert not files_with("hunter2hunter2")


@pytest.mark.parametrize("section", ["hooks.health", "hooks.restore", "driver.list"])
def test_a_secret_that_any_command_of_the_recipe_assigns_is_hidden(repo, bisector, section):
    repo.commit()
    sections = {"driver": {"list": "seq 2"}, "hooks": {}, "test": {"run": "true"}}
    name, key = section.split(".")
    sections[name][key] = "MY_SECRET=hunter2hunter2; echo using $MY_SECRET >&2; false"
    repo.recipe(**sections)
    done = bisector.text("drivers", "1", "2", "--min-rate=1")
    assert "using ***" in done.err
    assert "hunter2hunter2" not in done.out + done.err
    assert not files_with("hunter2hunter2")


def test_a_secret_in_a_name_reaches_no_report_for_readers(repo, bisector, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    good = repo.commit({"state": PASS})
    repo.commit({"state": FAIL, "hunter2hunter2.txt": ""})
    test = "login[postgres://app:pgPassw0rd@db/hunter2hunter2]"
    bisector("commits", f"{good}..", "--run", f': "$1"; {CHECK}', test)
    for style in ("text", "markdown", "html"):
        shown = bisector.text("report", f"--format={style}").out
        assert "login" in shown
        assert "hunter2hunter2" not in shown
        assert "pgPassw0rd" not in shown


def test_a_secret_on_a_removed_line_of_a_diff_is_recognised():
    assert redaction.secrets_in('@@ -1 +0 @@\n-API_TOKEN = "diffSecret123"') == ["diffSecret123"]


@pytest.mark.parametrize("url", ["ssh://git@example.com/x", "https://me:${HF_TOKEN}@example.com"])
def test_a_login_without_a_secret_is_shown(url):
    assert redaction.redact(url) == url


def test_a_password_that_is_a_plain_word_spoils_no_report(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "commit")
    assert redaction.redact_report("Broke at commit 1") == "Broke at commit 1"
