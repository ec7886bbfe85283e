import json

import pytest

from tuner.core.records import Round
from tuner.measure.stream import StreamReader
from tuner.measure.wire import ServerError


def timings(tokens, ms, drafted=0, accepted=0):
    drafts = {"draft_n": drafted, "draft_n_accepted": accepted} if drafted else {}
    return {"cache_n": 5, "prompt_n": 20, "prompt_ms": 40.0, "predicted_n": tokens, "predicted_ms": ms, **drafts}


def chunk(delta, counters=None, finish_reason=None):
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}], "timings": counters}


def read(*events):
    reader = StreamReader()
    for second, event in enumerate(events, start=1):
        reader.feed(event if isinstance(event, str) else json.dumps(event), second)
    return reader


@pytest.mark.parametrize("counts", [(4, 4, 4), (2, 3, 4)], ids=["all at once", "one by one"])
def test_rounds_are_read_off_the_running_counters(counts):
    reply = read(
        {"prompt_progress": {"processed": 10}},
        chunk({"content": "a"}, timings(1, 0.01)),
        *(chunk({"content": "b"}, timings(count, 30, drafted=5, accepted=2)) for count in counts),
        chunk({"content": "c"}, timings(5, 40, drafted=5, accepted=2)),
        chunk({}, timings(5, 40, drafted=5, accepted=2), "length"),
        "[DONE]",
    ).reply(9)
    assert reply.rounds == (Round(5, 2, 30), Round(0, 0, 10))
    assert (reply.text, reply.finish_reason, reply.first_token_s) == ("abbbc", "length", 2)
    assert (reply.prompt_tokens, reply.cached_tokens, reply.decoded_tokens) == (20, 5, 4)


def test_tokens_that_send_no_event_still_count_as_rounds():
    reply = read(chunk({"content": "a"}, timings(1, 0.01)), chunk({"content": "語"}, timings(4, 30)), "[DONE]").reply(9)
    assert reply.rounds == (Round(0, 0, 10),) * 3


def test_reasoning_and_tool_calls_are_output():
    call = {"tool_calls": [{"function": {"name": "ls", "arguments": "{}"}}]}
    events = chunk({"content": None}), chunk({"reasoning_content": "hm "}), chunk(call, timings(3, 20)), "[DONE]"
    assert read(*events).reply(9).text == "hm ls{}"


def test_a_completion_gives_its_tokens_and_their_probabilities():
    listed = [{"top_logprobs": [{"id": 7, "logprob": -0.1}, {"id": 8, "logprob": -2.5}]}]
    reader = read(
        {"content": "a", "tokens": [7], "completion_probabilities": listed},
        {"stop": True, "stop_type": "limit", "timings": timings(1, 0.01)},
    )
    assert (reader.reply(9).output_ids, reader.logprobs) == ((7,), [{7: -0.1, 8: -2.5}])


def test_a_stream_that_was_cut_is_no_reply():
    assert read(chunk({"content": "a"}, timings(1, 0.01))).reply(9) is None


def test_an_error_in_mid_stream_is_raised():
    with pytest.raises(ServerError, match="Context size"):
        read(chunk({"content": "a"}), {"error": {"code": 500, "message": "Context size has been exceeded."}})
