import hashlib
import json
import zlib

import pytest

from tuner.core.errors import BadInput
from tuner.describe.workloads import BUILT_IN, filler, load_workload, prose
from tuner.describe.workloads.lengths import prompt_characters
from tuner.describe.workloads.repeats import Repeats
from tuner.describe.workloads.request_body import body_of

# A change of existing prompts must raise VERSION in catalogue.py.
# The same hashes on every Python show that the text is, too.
CONTENT = {"coding": "0468ed378015", "chat": "27faa7c94c01", "json": "bc4dda619f8e", "long-context": "9107c3e64dcb"}
FIRST_RELEASE = {
    "coding": "fb9b2d6b25ca",
    "chat": "549cef756668",
    "json": "fd65001a9787",
    "long-context": "9107c3e64dcb",
}


@pytest.fixture(scope="module", params=BUILT_IN)
def built_in(request):
    workload = load_workload(request.param)
    return workload, [*workload.warmup, *workload.search, *workload.confirm]


def test_sets_are_large_enough_and_share_no_prompt_or_id(built_in):
    workload, tasks = built_in
    requests = [request for task in tasks for request in task]
    sizes = len(workload.warmup), len(workload.search), len(workload.confirm)
    least = (3, 18, 48) if workload.name == "long-context" else (3, 128, 256)
    assert len(tasks) == sum(sizes)
    assert all(size >= wanted for size, wanted in zip(sizes, least, strict=True))
    assert len({request.id for request in requests}) == len(requests)
    assert all(map(Repeats().is_new, requests))


def test_every_run_of_mix_tasks_holds_the_same_kinds(built_in):
    workload, tasks = built_in
    kinds = [task[0].kind for task in tasks[3:]]
    assert kinds == kinds[: workload.mix] * (len(kinds) // workload.mix)
    assert len(workload.search) % workload.mix == 0


def test_later_turns_strictly_extend_the_turn_before(built_in):
    for task in built_in[1]:
        assert [request.continues for request in task] == [False] + [True] * (len(task) - 1)
        for at, request in enumerate(task[1:]):
            assert request.messages[:-2] == task[at].messages
            assert request.fields == task[at].fields


def test_no_two_tasks_share_a_long_passage(built_in):
    owners = {}
    for number, task in enumerate(built_in[1]):
        words = " ".join(message["content"] for message in task[-1].messages).split()
        for at in range(len(words) - 40):
            assert owners.setdefault(hash(tuple(words[at : at + 40])), number) == number, words[at : at + 40]


def hashed(tasks):
    text = json.dumps([body_of(request) for task in tasks for request in task])
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def test_prompts_are_those_of_this_version(built_in):
    workload, tasks = built_in
    assert hashed(tasks) == CONTENT[workload.name]


def test_the_prompts_of_the_first_release_lead_their_sets_under_the_same_digest(built_in):
    workload, _ = built_in
    confirm = workload.confirm[: workload.nightly_tasks]
    assert hashed([*workload.warmup, *workload.search[:18], *confirm]) == FIRST_RELEASE[workload.name]
    assert workload.digest == hashlib.sha256(f"{workload.name} 1".encode()).hexdigest()


@pytest.mark.parametrize("session_tokens", [700, 2048, 8192, 250_000])
def test_a_session_ends_near_its_size_and_not_over(session_tokens):
    sessions = load_workload("coding", session_tokens=session_tokens).search[2:18:3]
    for history, first, last in sessions:
        assert (history.timed, history.max_tokens, first.timed, last.timed) == (False, 8, True, True)
        assert 0.85 * session_tokens - 250 < prompt_characters(last) / 3 + last.max_tokens <= session_tokens


def test_session_size_changes_the_sessions_ids_but_not_the_digest():
    small, large = load_workload("coding", session_tokens=1000), load_workload("coding", session_tokens=4000)
    assert small.digest == large.digest != load_workload("chat").digest
    assert small.search[0] == large.search[0]
    assert small.search[2][1].id != large.search[2][1].id


def test_filler_has_the_asked_length_and_does_not_repeat():
    text = filler(7, 300_000)
    assert len(text) == 300_000
    assert filler(7, 1000) == text[:1000] != filler(8, 1000)
    assert len(zlib.compress(text.encode())) > len(text) / 6
    assert all(text.count(text[at : at + 300]) == 1 for at in range(0, 290_000, 10_000))


def test_prose_is_the_start_of_one_text():
    assert len(prose(6000)) == 6000
    assert prose(6000).startswith(prose(100))


@pytest.mark.parametrize("name", ["codng", "Coding"])
def test_an_unknown_name_gets_the_nearest(name):
    with pytest.raises(BadInput, match="Did you mean 'coding'"):
        load_workload(name)
