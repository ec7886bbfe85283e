from tuner.core.records import Reply, Round
from tuner.prove.depth import decode_rate


def reply(text):
    return Reply(9, 0, 9, 13, 40, 9, 9, 0, 0, text, rounds=(Round(0, 0, 10), Round(0, 0, 10), Round(9, 9, 20)))


def test_a_looping_reply_earns_nothing_for_its_drafts():
    assert decode_rate(reply("The boat lay still in the harbour.")) == 300
    assert decode_rate(reply("It is a small boat. " * 9)) == 100
