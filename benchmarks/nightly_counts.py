"""How often a drafter that guesses 5% worse is caught, from a real server's counts: python -m benchmarks.nightly_counts

With --record it first counts them anew, as a night does. The worse drafter is the given one with noise on its weights.
"""

import argparse
import json
import math
import shlex
import shutil
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random

import gguf
import numpy as np

from tuner import api
from tuner.core.history import Purpose
from tuner.study.harness import harnessed
from tuner.study.nightly.compare import count_rounds, on_pinned_text
from tuner.study.nightly.judge import losses
from tuner.study.nightly.night import NIGHTLY, Comparison, TextCounts
from tuner.study.nightly.pinned_text import count_on_pinned_text

DATA = Path(__file__).parent / "data" / "counts"
LOSS, LOSS_TOLERANCE, MAX_ATTEMPTS = 0.05, 0.003, 8
OTHER_ARITHMETIC = "--flash-attn off --ubatch-size 64"  # a sound drafter under another engine's rounding
REPLIES = (12, 24, 48, 96)
MIN_CAUGHT, MAX_FALSE_ALARMS = 0.9, 0.01

Counted = Mapping[str, Sequence[int]]  # each request's tokens and rounds


def add_noise(source: Path, path: Path, share: float) -> None:
    """To each matrix, as a share of its root mean square."""
    shutil.copy(source, path)
    random = np.random.default_rng(0)
    for tensor in gguf.GGUFReader(path, "r+").tensors:
        if len(tensor.shape) > 1:
            weights = gguf.dequantize(tensor.data, tensor.tensor_type)
            noise = random.standard_normal(weights.shape, np.float32) * (share * math.sqrt(np.mean(weights**2)))
            tensor.data[...] = gguf.quantize(weights + noise, tensor.tensor_type)


def loss(counted: Counted, reference: Counted) -> float:
    shared = counted.keys() & reference.keys()
    (tokens, rounds), (then_tokens, then_rounds) = (np.sum([it[n] for n in shared], 0) for it in (counted, reference))
    return float(1 - tokens / rounds / (then_tokens / then_rounds))


def record(given: argparse.Namespace, folder: Path) -> dict[str, object]:
    about: dict[str, object] = {"about": given.about, "workload": given.workload}
    texts: list[TextCounts] = []

    def count(drafter: Path, flags: str = "", *, seed: int = 0) -> Counted:
        """Another seed writes another text, as free replies do."""
        options = {
            "command": f"{given.command} --model-draft {shlex.quote(str(drafter))} {flags}",
            **{"gpu": given.gpu, "workload": given.workload, "reply_tokens": given.reply_tokens},
            **{"budget": "20m", "seed": seed, "storage": f"sqlite:///{folder / 'counts.db'}"},
        }
        with harnessed(api.subject(options=options), NIGHTLY, lambda _: None, lambda _: False) as harness:
            timed, prompts = harness.size(1, timed=True)
            counts = prompts and count_on_pinned_text(harness, prompts, timed, () if seed else texts)
            if not counts:
                raise SystemExit(" ".join([timed.message, *harness.notes]))
            texts.append(counts)
            launch = harness.store.launches(harness.run.id, purpose=Purpose.COUNT)[-1]
            about["card"] = harness.testbed.card.name
        print(f"{len(counts.rounds)} replies in {launch.total_s:.0f} s: {counts.tokens_per_round:.3f}", flush=True)
        samples = (one for one in launch.samples if one.request_id in counts.rounds)
        return {one.request_id: (one.reply.decoded_tokens, count_rounds([one])) for one in samples}

    reference, worse, share = count(given.drafter), folder / "worse.gguf", given.noise
    low, high = 0.0, math.inf
    for _ in range(MAX_ATTEMPTS):
        add_noise(given.drafter, worse, share)
        about["noise"] = share
        if abs((lost := loss(degraded := count(worse), reference)) - LOSS) < LOSS_TOLERANCE:
            break
        low, high = (share, high) if lost < LOSS else (low, share)
        guess = share * (LOSS / max(lost, LOSS / 16)) ** (1 / given.steepness)
        share = guess if low < guess < high else (low + high) / 2
    pinned = {"sound": count(given.drafter, OTHER_ARITHMETIC), "worse": degraded}
    free = {} if given.pinned_only else {"free": {"sound": count(given.drafter, seed=1), "worse": count(worse, seed=2)}}
    return about | {"reference": reference, "tonight": {"pinned": pinned, **free}}


def alarm_rate(tonight: Counted, reference: Counted, replies: int, nights: int, random: Random) -> float:
    """Each night draws its replies from the recorded ones, with replacement, and is judged as `tuner nightly` does."""
    names = sorted(tonight.keys() & reference.keys())

    def counts(counted: Counted, drawn: Sequence[str]) -> TextCounts:
        """A free reply has another length, so its rounds are scaled to the reference's."""
        rounds = [round(counted[name][1] * reference[name][0] / max(counted[name][0], 1)) for name in drawn]
        return TextCounts(text_run_id=0, terms={}, tokens=0, rounds={str(at): it for at, it in enumerate(rounds)})

    untimed = Comparison(against="", rounds=0, ratios={}, best_round={})
    return statistics.fmean(
        bool(losses(on_pinned_text(untimed, counts(tonight, drawn), [counts(reference, drawn)])))
        for drawn in (random.choices(names, k=replies) for _ in range(nights))
    )


def report(nights: int) -> None:
    random = Random(0)
    for file in sorted(DATA.glob("*.json")):
        data = json.loads(file.read_text())
        reference, tonight = data["reference"], data["tonight"]
        print(
            f"\n{data['about']}, on {data['card']}: {len(reference)} {data['workload']} replies of "
            f"{statistics.fmean(tokens + 1 for tokens, _ in reference.values()):.0f} tokens on average. On the pinned "
            f"text the worse drafter loses {loss(tonight['pinned']['worse'], reference):.2%} of its tokens per round, "
            f"and the sound one {loss(tonight['pinned']['sound'], reference):.2%}. {nights} nights a row.\n"
        )
        print("| Text | Replies | False alarms | Caught | Target |\n" + "| --- " * 5 + "|")
        for text, drafters in tonight.items():
            for replies in REPLIES:
                false, caught = (
                    alarm_rate(drafters[it], reference, replies, nights, random) for it in ("sound", "worse")
                )
                met = "met" if false <= MAX_FALSE_ALARMS and caught >= MIN_CAUGHT else "missed"
                print(f"| {text} | {replies} | {false:.1%} | {caught:.1%} | {met} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=1000)
    parser.add_argument("--record", metavar="NAME", help=f"of a file in {DATA}")
    parser.add_argument("--command", help="the server, with its model and its speculation, and without the drafter")
    parser.add_argument("--drafter", type=Path)
    parser.add_argument("--about", help="the engine and the models, for the report")
    parser.add_argument("--noise", type=float, default=0.1, help="the first guess")
    parser.add_argument("--steepness", type=float, default=2, help="the power of the noise by which the loss grows")
    parser.add_argument("--pinned-only", action="store_true", help="leave out the free replies that it is set beside")
    parser.add_argument("--gpu")
    parser.add_argument("--workload", default="chat")
    parser.add_argument("--reply-tokens", type=int)
    given = parser.parse_args()
    if given.record:
        if not (given.command and given.drafter and given.about):
            parser.error("--record needs --command, --drafter and --about")
        DATA.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            (DATA / f"{given.record}.json").write_text(json.dumps(record(given, Path(folder))) + "\n")
    report(given.nights)


if __name__ == "__main__":
    main()
