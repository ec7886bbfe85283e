"""How often confirmation is wrong, on real launches dealt out anew: python -m benchmarks.confirmation [--studies N]

Except where a row says so, no launch is used twice within a study and its rerun.
docs/benchmarks.md has the method and the results.
"""

import argparse
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from random import Random

from benchmarks.confirmation_data import deal, load, slowed
from tuner.core.history import Launch
from tuner.core.records import Config
from tuner.core.statistics import Interval
from tuner.prove.estimate import Estimates
from tuner.prove.figures import figures, paired
from tuner.prove.goal import Goal
from tuner.study.nightly.compare import round_speedup

GAIN = 1.15
MAX_FALSE_CLAIMS, MIN_FOUND, MIN_COVERAGE, MAX_HALF_WIDTH = 0.05, 0.8, 0.9, 0.12
ROUNDS = 8
SHAPES = ((1, ROUNDS), (2, 6), (4, 4))  # contenders and rounds: what 20 launches of a config can be dealt into
JOINED = 3  # recorded launches hold about as many tokens as one launch does under the default budget

Arms = list[list[Launch]]

_paced: dict[tuple[int, int], Launch] = {}


def at_pace(launch: Launch, other: Launch) -> Launch:
    key = id(launch.samples), id(other.samples)
    if key not in _paced:
        _paced[key] = without_rounds(slowed(launch, decode=round_speedup(launch, other, by_prompt=False) or 1))
    return _paced[key]


def without_rounds(launch: Launch) -> Launch:
    """Confirmation does not read them, and copying them would take most of the time."""
    return replace(launch, samples=tuple(replace(one, reply=replace(one.reply, rounds=())) for one in launch.samples))


def joined(parts: Sequence[Launch], round: int) -> Launch:
    """One launch with the replies of all, at the first one's pace, so that launches differ as much as they did."""
    paced = [at_pace(part, parts[0]) for part in parts]
    samples = [replace(one, request_id=f"{n}/{one.request_id}") for n, part in enumerate(paced) for one in part.samples]
    return replace(parts[0], samples=tuple(samples), round=round)


def long_arms(launches: Sequence[Launch], random: Random) -> Arms:
    """There are too few launches for these, so each round draws from all of them again."""
    rounds = [deal(launches, 2, JOINED, random) for _ in range(ROUNDS)]
    return [[joined(hands[arm], round) for round, hands in enumerate(rounds)] for arm in range(2)]


def claims(dealt: Arms) -> tuple[bool, bool]:
    """Whether any of equal contenders wins, and whether the first does once it is truly faster."""
    baseline, *arms = dealt
    faster = [slowed(launch, decode=1 / GAIN, prefill=1 / GAIN) for launch in arms[0]]
    return any(winning(baseline, arms)), winning(baseline, [faster, *arms[1:]])[0]


def winning(baseline: list[Launch], arms: Arms) -> list[bool]:
    own, *others = (Config((str(number),), {}) for number in range(1 + len(arms)))
    estimates = Estimates({config.argv: arm for config, arm in zip((own, *others), (baseline, *arms), strict=True)})
    return list(map(Goal.better, Goal().gains(estimates, others, own).values()))


def study_and_rerun(configs: Arms, random: Random) -> list[Arms]:
    """The rounds as they were run, shared out between the two."""
    drawn = random.sample(range(min(map(len, configs))), 2 * ROUNDS)
    return [[[arm[round] for round in rounds] for arm in configs] for rounds in (drawn[:ROUNDS], drawn[ROUNDS:])]


def quoted(arms: Arms) -> list[Interval]:
    """The speed-up, then each config's decode speed."""
    speedup = paired(*arms)
    assert speedup is not None
    return [speedup, *(figures(arm, [*arms[0], *arms[1]]).decode_tokens_per_s for arm in arms)]


def print_row(*cells: object, met: bool) -> None:
    print(f"| {' | '.join(map(str, cells))} | {'met' if met else 'missed'} |", flush=True)


def print_claims(studies: Iterable[Arms], *names: object) -> None:
    false, found = (statistics.fmean(column) for column in zip(*map(claims, studies), strict=True))
    print_row(*names, f"{false:.1%}", f"{found:.1%}", met=false <= MAX_FALSE_CLAIMS and found >= MIN_FOUND)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    studies, random = range(parser.parse_args().studies), Random(0)
    gpu, configs = load()
    print(f"{len(studies)} studies a row, from launches on {gpu}\n")
    print("| Config | Contenders | Rounds × replies | False claims | 15% found | Target |\n" + "| --- " * 6 + "|")
    for name, launches in configs.items():
        replies = len(launches[0].samples)
        bare = list(map(without_rounds, launches))
        for contenders, rounds in SHAPES:
            dealt = (deal(bare, 1 + contenders, rounds, random) for _ in studies)
            print_claims(dealt, name, contenders, f"{rounds} × {replies}")
        dealt = (long_arms(launches, random) for _ in studies)
        print_claims(dealt, name, 1, f"{ROUNDS} × {JOINED * replies}, with replacement")
    print("\n| Figure, from 48 replies | Reruns inside | Median half-width | Target |\n" + "| --- " * 4 + "|")
    names = [f"Speed-up of {' over '.join(configs)}", *(f"Decode speed of {name}" for name in configs)]
    pairs = [[quoted(arms) for arms in study_and_rerun(list(configs.values()), random)] for _ in studies]
    for index, name in enumerate(names):
        quotes = [(first[index].rerun, again[index].value) for first, again in pairs]
        inside = statistics.fmean(quote.low <= again <= quote.high for quote, again in quotes)
        half_width = statistics.median((quote.high - quote.low) / 2 / quote.value for quote, _ in quotes)
        print_row(
            name, f"{inside:.1%}", f"{half_width:.1%}", met=inside >= MIN_COVERAGE and half_width <= MAX_HALF_WIDTH
        )


if __name__ == "__main__":
    main()
