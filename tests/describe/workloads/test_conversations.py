import json
import random

import pytest

from tests.support.logs import assistant, lines, system, user
from tuner.core.records import Load
from tuner.describe.workloads import filler, load_workload

RULES = system("You are a coding agent. " + "Follow the house rules. " * 40)
NAMES = ["parser", "lexer", "linker", "loader"]


def turns(name, count=4):
    """An agent's requests. All agents make the same calls, and only the task and the results tell them apart."""
    messages = [RULES, user(f"Fix the {name}.")]
    for turn in range(count):
        yield list(messages)
        function = {"name": "run", "arguments": json.dumps({"step": turn, "all": True})}
        calls = [{"id": f"call{turn}", "type": "function", "function": function}]
        messages.append(assistant("") | {"reasoning_content": "Hm.", "tool_calls": calls})
        messages.append({"role": "tool", "tool_call_id": f"call{turn}", "content": filler(f"{name}{turn}", 200)})


def unchanged(messages):
    return messages


def new_system_prompt(messages):
    return [system(f"{RULES['content']} Changed files: {filler(len(messages), 30)}"), *messages[1:]]


def cache_mark_and_reminder(messages):
    reminder = {"type": "text", "text": "<system-reminder>Keep a <b>list</b>.</system-reminder>", "cache_control": {}}
    return [*messages[:-1], messages[-1] | {"content": [{"type": "text", "text": messages[-1]["content"]}, reminder]}]


def older_turns_tidied(messages):
    older = json.loads(json.dumps(messages[:-2]).replace('"call', '"id'))
    for message in older:
        message.pop("reasoning_content", None)
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.dumps(json.loads(call["function"]["arguments"]), sort_keys=True)
        if message["role"] == "tool":
            message["content"] = "[cleared]"
    return older + messages[-2:]


def history_cut(messages):
    return [messages[0], *messages[1:][-4:]]


@pytest.mark.parametrize(
    "rewritten", [unchanged, new_system_prompt, cache_mark_and_reminder, older_turns_tidied, history_cut]
)
def test_interleaved_agents_are_found_in_order_whatever_their_client_rewrites(read, rewritten):
    agents = [enumerate(turns(name), 10 * number + 1) for number, name in enumerate(NAMES)]
    order = random.Random(1).sample(agents * 4, 16)
    traffic = read(*({"max_tokens": tag, "messages": rewritten(messages)} for tag, messages in map(next, order)))
    found = sorted([request.max_tokens for request in task] for task in traffic.tasks)
    assert found == [[10 * number + turn for turn in (1, 2, 3, 4)] for number in range(4)]
    assert all([request.continues for request in task] == [False, True, True, True] for task in traffic.tasks)


def shape(traffic):
    return [len(task) for task in traffic.tasks]


def asked(*texts):
    return {"messages": [(assistant if at % 2 else user)(text) for at, text in enumerate(texts)]}


def test_an_edited_question_stays_with_its_conversation(read):
    assert shape(read(asked("a"), asked("a", "b", "c"), asked("z"), asked("a", "b", "edited"))) == [3, 1]


def test_a_shared_greeting_or_shared_examples_do_not_join_conversations(read):
    assert shape(read(asked("Hi"), asked("Hi"), asked("Hi", "Hello", "a"), asked("Hi", "Hey", "b"))) == [2, 1]
    assert shape(read(*(asked("Example " * 20, "Answer " * 20, name) for name in NAMES))) == [1, 1, 1, 1]


def test_the_logged_reply_links_a_question_that_was_sent_wrapped(read):
    reply = filler(1, 100)
    first = asked("Context: the manual.\nQuestion: how do I reset it? Cite sources.") | {"reply": reply}
    assert shape(read(first, asked("How do I reset it?", reply, "And then?"), asked("Other", reply, "b"))) == [2, 1]


def test_a_log_with_the_newest_first_is_replayed_in_order(read):
    records = [{"messages": one, "time": f"2026-01-05T10:00:0{at}Z"} for at, one in enumerate(turns("parser"))]
    (task,) = read(*reversed(records)).tasks
    assert [request.arrival_s for request in task] == [0, 1, 2, 3]


def test_no_conversation_is_split_between_the_sets(tmp_path):
    interleaved = [{"messages": one} for step in zip(*map(turns, NAMES), strict=True) for one in step]
    (tmp_path / "log").write_text(lines(*interleaved))
    workload = load_workload(str(tmp_path / "log"))
    tasks = [*workload.search, *workload.confirm]
    assert sorted(task[0].messages[1]["content"] for task in tasks) == sorted(f"Fix the {name}." for name in NAMES)
    assert (workload.load, workload.load.varies) == (Load(4), True)


TASK = "Write a function that merges two sorted lists."


@pytest.mark.parametrize(
    "prompts",
    [
        [[system(f"Run {n}."), user(TASK)] for n in (4100, 4101)],
        [[user(f"Request #{n}\n{TASK}")] for n in (9, 10)],
        [[user(f"[{n}] {TASK}")] for n in (9, 10)],
        [[user(f"2026-01-0{n} 10:00:0{n} Write a haiku")] for n in (1, 2)],
        [[user(f"{nonce} Write a haiku")] for nonce in ("9f2c41d7", "123e4567-e89b-12d3-a456-426614174000")],
        [[user(TASK)], [user([{"type": "text", "text": f" {TASK.upper()[:-1]}\n"}])]],
    ],
)
def test_near_identical_prompts_are_repeats(read, prompts):
    traffic = read(*prompts)
    assert shape(traffic) == [1]
    assert "near-identical" in traffic.notes[0] and "line 2" in traffic.notes[0]


@pytest.mark.parametrize(
    "prompts",
    [
        [[RULES, user(f"Fix bug {name}.")] for name in "AB"],
        [[RULES, user(f"What is {n} * 13?")] for n in (12, 17)],
        [[user(f"{filler(1, 3000)}\nSummarise section {n}.")] for n in (1, 2)],
        [[user(f"{filler(1, 3000)} Translate this into {name}.")] for name in ("Czech", "Welsh")],
        [[user([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{n}"}}])] for n in (1, 2)],
    ],
)
def test_prompts_that_ask_for_something_else_are_not(read, prompts):
    assert shape(read(*prompts)) == [1, 1]


def timed(*spans):
    return [{"prompt": "x" * (at + 1), "start_time": start, "end_time": end} for at, (start, end) in enumerate(spans)]


@pytest.mark.parametrize(
    ("records", "load"),
    [
        (timed((0, 5), (5, 9), (3600, 3610)), Load(1)),
        (timed((0, 10), (1, 10), (2, 11), (3600, 3605)), Load(3)),
        (timed((0, 100), (200, 201), (200, 201), (200, 201)), Load(1)),
        (timed((0, None), (1, None), (4, None)), Load.of_log(0.5)),
        (timed((0, None), (600, None), (4000, None)), None),
        (timed((7, None), (7, None), (7, None)), None),
        (timed(("yesterday", None), (None, None)), None),
        ([{"messages": one} for name in NAMES for one in turns(name)], None),
    ],
)
def test_the_load_is_what_most_of_the_logs_work_met(read, records, load):
    assert read(*records).load == load
