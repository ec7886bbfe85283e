"""How often a night is misjudged, on real launches dealt out anew: python -m benchmarks.nightly [--nights N]

The machine's speed drifted while they were recorded, so each way of dealing keeps their order in time.
docs/benchmarks.md has the method and the results.
"""

import argparse
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from random import Random

from benchmarks.confirmation_data import load, slowed
from tuner.core.history import Launch
from tuner.study.nightly.compare import METRICS, Ratio, interleaved
from tuner.study.nightly.judge import MIN_ROUNDS, Past, is_settled, judge, losses
from tuner.study.nightly.night import Circumstances, Night, Status
from tuner.study.nightly.watch import MAX_ROUNDS, MAX_TIMING_S

SLOWDOWN = 1.05
MIN_CAUGHT, MAX_FALSE_ALARMS, MAX_MINUTES = 0.9, 0.01, 7
SETS = 2  # of prompts, taken in turn: a launch's neighbour on the same prompts is this many rounds on

Launches = Sequence[Launch]
Arms = tuple[Launches, Launches]  # tonight's, and what they are compared with
Outcome = tuple[bool, float]  # whether it raised an alarm, and its GPU-minutes


def as_rounds(pairs: Iterable[Sequence[Launch]]) -> Arms:
    tonight, other = zip(*([replace(one, round=n) for one in pair] for n, pair in enumerate(pairs)), strict=True)
    return tonight, other


def each_once(launches: Launches, random: Random) -> Arms:
    """Neighbours make a round, and a coin says which is the new engine."""
    pairs = [launches[at : at + 2 * SETS : SETS] for at in range(len(launches) - SETS) if at % (2 * SETS) < SETS]
    return as_rounds(random.sample(pair, 2) for pair in random.sample(pairs, len(pairs)))


def whole_night(launches: Launches, random: Random) -> Arms:
    """As many rounds as a night has time for. There are too few launches for that, so neighbours are drawn again."""
    pairs = list(zip(launches, launches[SETS:], strict=False))
    drawn = [random.sample(pair, 2) for pair in random.choices(pairs, k=MAX_ROUNDS)]
    while 60 * minutes([launch for pair in drawn for launch in pair]) > MAX_TIMING_S:
        drawn.pop()
    return as_rounds(drawn)


def two_stretches(launches: Launches, random: Random) -> Arms:
    """Two runs of consecutive launches that do not overlap, so that the drift falls between them."""
    rounds = random.randrange(MIN_ROUNDS + 1, len(launches) // 2 + 1, SETS)
    first = random.randrange(len(launches) - 2 * rounds + 1)
    second = random.randrange(first + rounds, len(launches) - rounds + 1, SETS)
    return as_rounds(zip(*(launches[at : at + rounds] for at in random.sample((first, second), 2)), strict=True))


def until_settled(tonight: Launches, other: Launches) -> Launches:
    return next((tonight[:n] for n in range(1, len(tonight)) if is_settled(tonight[:n], other)), tonight)


def minutes(launches: Launches) -> float:
    return sum(launch.total_s for launch in launches) / 60


def new_engine(tonight: Launches, control: Launches) -> Outcome:
    tonight = until_settled(tonight, control)
    return bool(losses(interleaved("", tonight, control))), minutes([*tonight, *control[: len(tonight)]])


def second_night(tonight: Launches, reference: Launches) -> Outcome:
    tonight = until_settled(tonight, reference)
    same = Circumstances(engine="llama-server (same)")
    night = Night(run_id=0, started_at=0, watched="", status=Status.REFERENCE, surroundings=same, argv=())
    return bool(judge(night, tonight, [], [Past(night, reference)], on_cpu=False).findings), minutes(tonight)


MODES: dict[str, tuple[Callable[[Launches, Random], Arms], Callable[[Launches, Launches], Outcome]]] = {
    "Interleaved, a whole night, with replacement": (whole_night, new_engine),
    "Interleaved, 10 rounds, each launch once": (each_once, new_engine),
    "Against one stored night": (two_stretches, second_night),
}


def remembering(ratio: Ratio) -> Ratio:
    """The same few pairs of launches are compared thousands of times."""
    known: dict[tuple[int, int], float | None] = {}

    def remembered(one: Launch, other: Launch) -> float | None:
        key = id(one.samples), id(other.samples)
        if key not in known:
            known[key] = ratio(one, other)
        return known[key]

    return remembered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=1000)
    count, random = parser.parse_args().nights, Random(0)
    gpu, configs = load()
    slow = {id(one.samples): slowed(one, decode=SLOWDOWN).samples for arm in configs.values() for one in arm}
    METRICS.update({name: remembering(ratio) for name, ratio in METRICS.items()})
    print(f"{count} nights a row, from launches on {gpu}\n")
    print("| Night | Config | False alarms | 5% caught | Most GPU-minutes | Target |\n" + "| --- " * 6 + "|")
    for mode, (deal, decide) in MODES.items():
        for name, launches in configs.items():
            same, worse = [], []
            for _ in range(count):
                tonight, other = deal(launches, random)
                same.append(decide(tonight, other))
                worse.append(decide([replace(one, samples=slow[id(one.samples)]) for one in tonight], other))
            false, caught = (statistics.fmean(alarm for alarm, _ in nights) for nights in (same, worse))
            most = max(spent for _, spent in (*same, *worse))
            met = false <= MAX_FALSE_ALARMS and caught >= MIN_CAUGHT and most <= MAX_MINUTES
            row = (mode, name, f"{false:.1%}", f"{caught:.1%}", f"{most:.1f}", "met" if met else "missed")
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
