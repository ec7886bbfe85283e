import pytest

from tests.support.logs import ANTHROPIC, RESPONSES, SCHEMA, STAMP, assistant, lines, system, user
from tuner.core.errors import BadInput
from tuner.describe.workloads import load_workload
from tuner.describe.workloads.entries import line_of
from tuner.describe.workloads.request_body import body_of
from tuner.describe.workloads.saved_chats import MISSING_REPLY


def only(traffic):
    ((request,),) = traffic.tasks
    return request


def call(arguments):
    return [{"id": "t1", "type": "function", "function": {"name": "clock", "arguments": arguments}}]


def text(words):
    return [{"type": "text", "text": words}]


@pytest.mark.parametrize("record", [ANTHROPIC, {"url": "/v1/messages?beta=true", "body": ANTHROPIC}])
def test_an_anthropic_request_is_converted_whole(read, record):
    function = {"name": "clock", "description": "Time in a city", "parameters": SCHEMA}
    assert body_of(only(read(record))) == {
        "messages": [
            system(STAMP.format("fffff") + "Answer in French."),
            user("Time in Tromsø?"),
            assistant("") | {"reasoning_content": "Ask the clock.", "tool_calls": call('{"city":"Tromsø"}')},
            {"role": "tool", "tool_call_id": "t1", "content": "09:00"},
        ],
        "max_tokens": 8,
        "stop": ["END"],
        "thinking_budget_tokens": 1024,
        "tool_choice": "auto",
        "tools": [{"type": "function", "function": function}],
    }


def test_a_responses_request_is_converted_whole(read):
    shape = {"name": "time", "schema": SCHEMA}
    assert body_of(only(read(RESPONSES | {"text": {"format": {"type": "json_schema", **shape}}}))) == {
        "messages": [
            system("Answer in Dutch."),
            user(text("Time in Lima?")),
            assistant(text("One moment."))
            | {"reasoning_content": "Ask the clock.", "tool_calls": call('{"city":"Lima"}')},
            {"role": "tool", "tool_call_id": "t1", "content": "03:00"},
        ],
        "max_tokens": 8,
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": shape},
        "tools": [{"type": "function", "function": {"name": "clock", "parameters": SCHEMA, "strict": True}}],
    }


PREFILLED = {"url": "/v1/messages", "body": {"max_tokens": 8, "messages": [user("List fruit"), assistant("[")]}}


@pytest.mark.parametrize("record", [ANTHROPIC, RESPONSES, PREFILLED])
def test_a_converted_request_reads_back_as_itself(read, record):
    request = only(read(record))
    assert only(read(line_of(request))) == request


def test_an_opening_that_was_sent_for_the_reply_is_kept_and_a_data_sets_answer_is_the_reply(read):
    assert only(read(PREFILLED)).messages[-1] == assistant("[")
    asked = only(read(PREFILLED["body"]))
    assert (asked.messages, asked.reply) == ((user("List fruit"),), "[")


@pytest.mark.parametrize(
    ("record", "named"),
    [
        ({"input": "And then?", "previous_response_id": "resp_1"}, "previous_response_id"),
        ({"input": [{"type": "web_search_call"}, user("b")]}, "web_search_call"),
        ({"input": [user([{"type": "input_file", "file_id": "f"}])]}, "input_file"),
        ({"messages": [user([*text("b"), {"type": "document", "source": {}}])]}, "document"),
        ({"messages": [user([*text("b"), {"type": "file", "file": {}}])]}, "'file'"),
        ({"url": "/v1/messages/count_tokens", "body": ANTHROPIC}, "no prompt"),
        ({"url": "/v1/embeddings", "body": {"input": "b", "stream": False}}, "no prompt"),
    ],
)
def test_what_cannot_be_converted_is_skipped_by_name(read, record, named):
    traffic = read({"url": "/v1/responses", "body": {"input": "a"}}, record)
    assert only(traffic).messages == (user(text("a")),)
    assert named in traffic.notes[0] and "line 2" in traffic.notes[0]
    with pytest.raises(BadInput, match=named):
        read(record)


@pytest.mark.parametrize(
    "record", [{"messages": [user([{"type": "tool_result"}])]}, {"input": [user("a"), 7]}, ANTHROPIC | {"tools": [1]}]
)
def test_a_malformed_request_is_refused_with_its_line(read, record):
    with pytest.raises(BadInput, match="line 2: a part of it"):
        read({"prompt": "a"}, record)


def test_fields_that_change_the_servers_work_are_kept_or_named(read):
    kept = {"reasoning_budget_tokens": 0, "lora": [{"id": 0, "scale": 0.0}], "ignore_eos": True, "n_probs": 5}
    traffic = read({"prompt": "Name three rivers.", "n": 3, "id_slot": 1, "model": "m", **kept})
    assert only(traffic).fields == kept
    assert "'n', 'id_slot'" in traffic.notes[0]


def test_a_file_keeps_the_digest_under_which_the_first_release_stored_its_studies(tmp_path):
    records = [
        {"prompt": "Why is ice slippery?", "logprobs": False, "ignore_eos": False, "timestamp": 1_700_000_900},
        {
            "url": "/v1/messages",
            "timestamp": 1_700_000_000,
            "body": {"system": "Be brief.", "messages": [user(text("Hi"))]},
        },
        {"messages": [user("a")], "temperature": 0, "timestamp": 1_700_000_100},
        {"messages": [user("a"), assistant("b"), user("c"), assistant("d")], "timestamp": 1_700_000_200},
    ]
    (tmp_path / "old.jsonl").write_text(lines(*records))
    assert load_workload(str(tmp_path / "old.jsonl")).digest[:16] == "0a38065ee5bb313c"


@pytest.mark.parametrize(("given", "between"), [({}, MISSING_REPLY), ({"reference": ["Gulls.", "G."]}, "Gulls.")])
def test_turns_are_one_conversation(read, given, between):
    traffic = read({"question_id": 1, "turns": ["Describe a harbour.", "Shorter."], **given})
    ((first, second),) = traffic.tasks
    assert second.messages == (*first.messages, assistant(between), user("Shorter."))
    assert any("placeholder" in note for note in traffic.notes) == (not given)


def open_webui(**changes):
    nodes = {
        "1": user("Name a river.") | {"parentId": None, "timestamp": 1_700_000_000},
        "2": assistant("A discarded reply.") | {"parentId": "1"},
        "3": assistant('<details type="reasoning" done="true">Hm.</details>\nThe Nile.') | {"parentId": "1"},
        "4": user("Another.") | {"parentId": "3", "timestamp": 1_700_000_030} | changes,
        "5": assistant("The Po.") | {"parentId": "4"},
    }
    history = {"currentId": "5", "messages": nodes}
    return {"chat": {"params": {"system": "Be brief.", "top_k": 7}, "history": history, "messages": []}}


@pytest.mark.parametrize("export", [[open_webui()], open_webui()["chat"]])
def test_an_open_webui_export_gives_each_turn_of_the_branch_on_screen(read, export):
    traffic = read(export)
    ((first, second),) = traffic.tasks
    assert second.messages == (system("Be brief."), user("Name a river."), assistant("The Nile."), user("Another."))
    assert (first.reply, second.reply, second.arrival_s, second.fields) == ("The Nile.", "The Po.", 30, {"top_k": 7})
    assert traffic.load is None


def test_an_exported_chat_ends_where_it_needs_a_file_that_is_not_there(read):
    traffic = read([open_webui(files=[{"type": "file", "url": "/api/v1/files/1"}])])
    assert only(traffic).reply == "The Nile."
    assert "lacks a file" in traffic.notes[0]


def events(*payloads):
    return "".join(f"event: x\ndata: {line}\n\n" for line in lines(*payloads).splitlines())


CHAT_EVENTS = [
    {"choices": [{"delta": {"reasoning_content": "Hm. "}}]},
    {"choices": [{"delta": {"content": "Now "}}]},
    {"choices": [{"delta": {"tool_calls": call("{}")}, "finish_reason": "tool_calls"}]},
]
BLOCKS = [{"type": "thinking", "thinking": "Hm. "}, *text("Now "), {"type": "tool_use", "name": "clock", "input": {}}]
OUTPUT = {"output": [{"content": text("Hm. ")}, {"content": text("Now ")}, {"name": "clock", "arguments": "{}"}]}


@pytest.mark.parametrize(
    "response",
    [
        {"choices": [{"message": {"reasoning_content": "Hm. ", "content": "Now ", "tool_calls": call("{}")}}]},
        events(*CHAT_EVENTS) + "data: [DONE]\n\n",
        {"body": {"content": BLOCKS}},
        events(
            {"type": "content_block_delta", "delta": {"thinking": "Hm. "}},
            {"type": "content_block_delta", "delta": {"text": "Now "}},
            {"type": "content_block_start", "content_block": BLOCKS[-1]},
            {"type": "content_block_delta", "delta": {"partial_json": "{}"}},
            {"type": "message_stop"},
        ),
        OUTPUT,
        events(
            {"type": "response.output_text.delta", "delta": "N"}, {"type": "response.completed", "response": OUTPUT}
        ),
    ],
)
def test_a_logged_response_is_the_reply(read, response):
    assert only(read({"request": {"prompt": "a"}, "response": response})).reply == "Hm. Now clock{}"


@pytest.mark.parametrize(
    "logged", [{"response": events(*CHAT_EVENTS[:2])}, {"response": "Bad key", "status": 401}, {"response": [1]}]
)
def test_a_broken_stream_or_an_error_is_no_reply(read, logged):
    assert only(read({"request": {"prompt": "a"}, **logged})).reply == ""
