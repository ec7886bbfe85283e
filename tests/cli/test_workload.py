import json
import subprocess
import sys

import pytest

from tests.support.logs import assistant, lines, user

BODY = {"messages": [{"role": "user", "content": "Привет \x1b[2J\x9b[bold]"}], "max_tokens": 40}


def tuner(*arguments):
    command = [sys.executable, "-m", "tuner", "workload", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "requests.log"
    entries = [{"headers": {"Authorization": "sk-secret"}, "body": body} for body in (BODY, {"prompt": "x" * 300})]
    path.write_text("\n".join(map(json.dumps, entries)))
    return path


def test_list_names_the_built_ins():
    assert [line.split()[0] for line in tuner("list").stdout.splitlines()] == ["coding", "chat", "json", "long-context"]


def test_import_writes_a_workload_without_keys_and_reports_its_lengths(log, tmp_path):
    output = tmp_path / "mine.jsonl"
    assert "max 100" in tuner("import", log, "-o", output).stderr
    written = [json.loads(line) for line in output.read_text(encoding="utf-8").splitlines()]
    assert written == [BODY, {"messages": [{"role": "user", "content": "x" * 300}], "max_tokens": 256}]
    assert [json.loads(line) for line in tuner("import", log).stdout.splitlines()] == written
    shown = json.loads(tuner("show", output, "--json").stdout)
    assert shown == {"schema": 1, "requests": written, "sessions": 0, "load": None}
    assert output.stat().st_mode & 0o777 == 0o600


def test_import_keeps_a_logs_conversations_replies_and_load(tmp_path):
    records = [
        {"messages": [user(name), assistant("Done."), user("More.")][:count], "timestamp": 1.7e9 + count + place / 2}
        | {"latency_ms": "1900" if place else 1900, "response": {"choices": [{"message": assistant("Done.")}]}}
        for count in (1, 3)
        for place, name in enumerate(("Ann", "Bob"))
    ]
    (tmp_path / "log").write_text(lines(*records))
    assert "Load in the log: 2 users" in tuner("import", tmp_path / "log", "-o", tmp_path / "mine").stderr
    assert (tmp_path / "mine").read_text().count('"duration_s": 1.9') == 4
    shown = json.loads(tuner("show", tmp_path / "mine", "--json").stdout)
    assert (shown["sessions"], shown["load"]) == (2, {"concurrency": 2, "request_rate": None})
    assert [(one["arrival_s"], one["reply"]) for one in shown["requests"]] == [(at, "Done.") for at in (0, 2, 0.5, 2.5)]


def test_import_does_not_overwrite_its_source(log):
    before = log.read_text()
    assert tuner("import", log, "-o", log).returncode == 2
    assert log.read_text() == before


def test_show_keeps_a_prompt_from_driving_the_terminal(log):
    assert "Привет [2J[bold]" in tuner("show", log).stdout
