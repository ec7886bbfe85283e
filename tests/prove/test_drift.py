import pytest

from tuner.prove.drift import TokenComparison, judge


@pytest.mark.parametrize(
    ("gaps", "noise", "drifts"),
    [
        ((0.01, 0.2, 0.4), 0, False),
        ((0.9, 1.1), 0.1, True),
        ((0.9, 1.1), 0.4, False),
        ((0.1, 5), 0.1, False),
    ],
    ids=["near ties", "beyond rounding", "an engine that rounds coarsely", "one odd token"],
)
def test_only_tokens_that_rounding_cannot_explain_are_drift(gaps, noise, drifts):
    assert bool(judge(TokenComparison(200, gaps, noise)).findings) == drifts


@pytest.mark.parametrize(("tokens", "passed"), [(64, False), (256, True)])
def test_too_few_tokens_are_no_pass(tokens, passed):
    proof = judge(TokenComparison(tokens, (), 0))
    assert (proof.findings, not proof.unchecked) == ((), passed)
