import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.logs import assistant, lines, user
from tuner.core.errors import BadInput
from tuner.describe.workloads import load_workload
from tuner.describe.workloads.request_body import body_of
from tuner.describe.workloads.sources import read_path


def bodies(path):
    return [body_of(request) for task in read_path(path).tasks for request in task]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="my prompts.jsonl"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


RECORDS = [{"prompt": "Grüße\u2028你好"}, {"messages": [user("two\nlines")], "max_tokens": 9}]
CLEAN = lines(*RECORDS)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n \n"),
        CLEAN.replace("\n", "\n\ufeff"),
        CLEAN.replace("9", '"9"'),
        f"```jsonl\n# mine\n{CLEAN}// end\n```",
        json.dumps(RECORDS, indent=2),
        json.dumps({"schema": 1, "requests": RECORDS}),
        "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved, content):
    path = saved(content)
    assert bodies(path) == [
        {"messages": [user("Grüße\u2028你好")], "max_tokens": 256},
        {"messages": [user("two\nlines")], "max_tokens": 9},
    ]
    assert load_workload(str(path)).digest == load_workload(str(saved(CLEAN, "clean.jsonl"))).digest


def test_tools_and_sampling_pass_and_the_rest_is_dropped(saved):
    tools = [{"type": "function", "function": {"name": "ls", "parameters": {}}}]
    record = {"prompt": "a", "max_completion_tokens": 5, "temperature": 0, "top_k": 20, "top_p": None}
    record |= {"model": "m", "stream": True, "n": 3, "api_key": "sk-1", "extra_headers": {"Authorization": "sk-2"}}
    record["tools"] = [*tools, {"type": "mcp", "authorization": "sk-3"}]
    expected = {"messages": [user("a")], "max_tokens": 5, "temperature": 0, "top_k": 20, "tools": tools}
    assert bodies(saved(lines(record))) == [expected]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no prompts"),
        ("[]", "holds no prompts"),
        ('{"prompt": " "}', "holds no prompts"),
        ('[{"role": "system", "content": "a"}, {"role": "user", "content": null}]', "holds no prompts"),
        (CLEAN + '{"prompt": "cut\n', "line 3: this is not valid JSON"),
        (CLEAN + '\n{"text": "a"}', "line 4: this has neither"),
        ('[\n{"prompt": "a"},\n7]', "line 3: this has neither"),
        ('[\n{"prompt": "a"},\n{"prompt": "b"},\n]', "line 3: .*a comma stands before"),
        ('[\n{"prompt": "a"},\n{"prompt": \u201cb\u201d}]', "line 3: .*straight double quotes"),
        ('{"prompt": "a"\n{"prompt": "b"}', "line 1: .*ends before its closing"),
        ('{"messages": "a"}', "line 1: messages"),
        ('{"messages": [{"role": "wizard", "content": "a"}]}', "line 1: messages.0.role"),
        ('{"prompt": "a", "max_tokens": "many"}', "line 1: max_tokens"),
        ('{"prompt": "a", "max_tokens": -5}', "line 1: max_tokens"),
        ('{"prompt": "a", "temperature": NaN}', "line 1: it holds NaN"),
        pytest.param("[" * 200_000, "line 1: .* nested too deeply", id="deep"),
        (b'\n{"prompt": "caf\xe9"}', "line 2: this is not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(saved, content, message):
    with pytest.raises(BadInput, match=f"my prompts.jsonl.*{message}"):
        load_workload(str(saved(content)))


def test_duplicates_are_dropped_with_a_note(saved):
    source = read_path(saved(lines({"prompt": "a"}, {"prompt": "b"}, {"messages": [user("a")], "max_tokens": 3})))
    assert len(source.tasks) == 2
    assert "Duplicates" in source.notes[0] and "line 3" in source.notes[0]


def test_lines_that_extend_each_other_become_a_session(saved):
    turns = [user("a"), assistant("b"), user("c"), assistant("d"), user("e")]
    path = saved(lines(*({"messages": turns[:count]} for count in (1, 3, 5)), {"prompt": "z"}))
    assert [[request.continues for request in task] for task in read_path(path).tasks] == [
        [False, True, True],
        [False],
    ]


def test_twelve_prompts_split_into_disjoint_sets_of_like_lengths_in_any_order(saved):
    records = [{"prompt": "x" * length} for length in range(1, 13)]
    workload = load_workload(str(saved(lines(*records))))
    search, confirm = (
        sorted(len(task[0].messages[0]["content"]) for task in tasks) for tasks in (workload.search, workload.confirm)
    )
    assert (search, confirm) == ([2, 5, 8, 11], [1, 3, 4, 6, 7, 9, 10, 12])
    assert (workload.mix, workload.notes, workload.warmup[0][0].kind) == (1, (), "warm-up")
    assert load_workload(str(saved(lines(*reversed(records))))).confirm == workload.confirm


@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_prompts_serve_both_sets_with_a_note(saved, count):
    workload = load_workload(str(saved(lines(*RECORDS[:count]))))
    assert len(workload.search) == len(workload.confirm) == count
    assert "overlap" in workload.notes[0]


def test_a_tilde_is_the_home_folder(saved, tmp_path, monkeypatch):
    saved(CLEAN)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    assert load_workload("~/my prompts.jsonl").name == "my prompts"


def test_logs_and_batch_files_give_their_requests_only(saved):
    path = saved(
        lines(
            {"custom_id": "1", "url": "/v1/chat/completions", "body": {"messages": [user("a")]}},
            {"custom_id": "2", "url": "/v1/embeddings", "body": {"input": "text"}},
            {"request": {"headers": {"Authorization": "sk-1"}, "body": json.dumps({"prompt": "b"})}, "response": {}},
        )
    )
    assert bodies(path) == [{"messages": [user(text)], "max_tokens": 256} for text in "ab"]
    assert "line 2" in read_path(path).notes[0]


def test_a_sharegpt_conversation_is_asked_up_to_its_last_reply(saved):
    turns = [{"from": who, "value": text} for who, text in zip(["human", "gpt"] * 2, "abcd", strict=True)]
    path = saved(json.dumps([{"id": "x", "system": "s", "conversations": turns}, {"conversations": []}]))
    system = {"role": "system", "content": "s"}
    assert [body["messages"] for body in bodies(path)] == [[system, user("a"), assistant("b"), user("c")]]


@pytest.mark.parametrize(
    ("start", "turn", "invitation"),
    [
        ("", "<|im_start|>{}\n{}<|im_end|>\n", "<|im_start|>assistant\n<think>\n"),
        ("<bos>", "<start_of_turn>{}\n{}<end_of_turn>\n", "<start_of_turn>model\n"),
        ("<bos>", "<|turn>{}\n{}<turn|>\n", "<|turn>model\n"),
        ("", "<|start_header_id|>{}<|end_header_id|>\n\n{}<|eot_id|>", "<|start_header_id|>assistant"),
    ],
)
def test_the_servers_prompt_log_loses_its_template_and_keeps_its_sessions(saved, start, turn, invitation):
    opening = start + turn.format("user", "a\nb")
    saved(opening + invitation, "log/000000000950.txt")
    saved(opening + turn.format("assistant", "c") + turn.format("user", "d") + invitation, "log/000000001200.txt")
    folder = saved("[\n  1,\n  2\n]", "log/000000001300.txt").parent
    ((first, second),) = read_path(folder).tasks
    assert (first.messages, second.messages) == ((user("a\nb"),), (user("a\nb"), assistant("c"), user("d")))


def test_a_source_folder_gives_its_code_without_secrets_or_binaries(saved):
    saved("TOKEN=1", "app/.env")
    saved("url = secret", "app/.git/config")
    saved("-----BEGIN PRIVATE KEY-----", "app/tls.pem")
    saved(b"\x89PNG\0", "app/logo.png")
    saved("", "app/src/__init__.py")
    saved("x = 1\r\n", "app/src/main.py")
    saved('{"name": "app"}', "app/package.json")
    folder = saved('{"prompt": "saved"}', "app/request.json").parent
    package, request, main = (body["messages"][0]["content"] for body in bodies(folder))
    assert package.startswith("Review package.json") and request == "saved"
    assert main.startswith("Review src/main.py") and main.endswith("```\nx = 1\n```")


NAMES = "messages prompt role content body tools system max_tokens requests input turns type response timestamp history"
KEYS = st.sampled_from(NAMES.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["user", "assistant", "", "{", "[1]"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from([{}, {"prompt": "a"}]), st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_record_is_refused_or_survives_a_round_trip(tmp_path_factory, base, record):
    path = tmp_path_factory.getbasetemp() / "fuzz.jsonl"
    path.write_text(lines(base | record))
    try:
        first = bodies(path)
    except BadInput as error:
        assert "fuzz.jsonl" in error.cause
        return
    path.write_text(lines(*first))
    assert bodies(path) == first
