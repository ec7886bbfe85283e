import pytest

from tests.support.launches import arm, launch, sample
from tuner.prove.figures import figures, paired, speedup
from tuner.prove.goal import Goal


def test_a_shorter_answer_does_not_pass_for_a_quicker_config():
    long, short = (launch("", 0, samples=[sample("a", 50, tokens=tokens)]) for tokens in (201, 21))
    assert speedup(short, long) == pytest.approx(1)


def test_decode_bought_with_prefill_is_weighed_at_the_workloads_lengths():
    plain = launch("", 0, samples=[sample("a", 50, first_token_s=1)])
    speculating = launch("", 0, samples=[sample("a", 100, first_token_s=3)])
    assert speedup(speculating, plain) == pytest.approx(3 / 4)


def test_a_looping_reply_counts_on_neither_side():
    looping = launch("", 0, samples=[sample("a", 50), sample("b", 5000, flaw="looping output")])
    plain = launch("", 0, samples=[sample("a", 50), sample("b", 10)])
    assert speedup(looping, plain) == pytest.approx(1)
    assert figures([looping]).decode_tokens_per_s.value == pytest.approx(50)


def test_intervals_are_over_launches_however_steady_each_launch_is():
    decode = figures(arm("", [90, 100, 110])).decode_tokens_per_s
    assert decode.low < 85 < 115 < decode.high
    assert paired(arm("", [200]), arm("", [100])) is None


def test_the_front_keeps_real_trades_and_drops_noise():
    ranked = [
        arm("quickest", [200, 204, 196]),
        arm("within noise", [206, 196, 194]),
        arm("longest", [100, 101, 99], context=16384, memory_mib=2000),
        arm("smallest", [90, 91, 89], kv_type="q4_0", memory_mib=700),
        arm("dominated", [80, 81, 79], kv_type="q8_0"),
    ]
    assert [row[0].config.argv[0] for row in Goal().front(ranked)] == ["quickest", "longest", "smallest"]
