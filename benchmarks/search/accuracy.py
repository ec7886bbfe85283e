"""How near the two models come, after three launches, to the recording's other launches."""

import itertools
import random

from benchmarks.search.splits import sound
from tuner.core.history import Trial
from tuner.predict.performance import PerformanceModel
from tuner.setup.recording import Recording
from tuner.setup.setup import Setup

SHORT_DRAFT, LONG_DRAFT = 8, 32


def ngram_errors(recording: Recording, choices: int) -> list[float]:
    """Of each other n-gram launch's decode speed on its own text."""
    launches, blank = sound(recording), PerformanceModel(recording.header.baseline.engine, recording.header.target)
    ngrams = [one for one in launches if (it := blank.speculation(one.config.knobs)).ngram and not it.drafter]
    plain = next(one for one in launches if one.config.knobs["speculation"] == "none")
    short = [one for one in ngrams if one.config.knobs["ngram_draft_max"] <= SHORT_DRAFT]
    long = [one for one in ngrams if one.config.knobs["ngram_draft_max"] >= LONG_DRAFT]
    errors = []
    for pair in _some(list(itertools.product(short, long)), choices):
        model = blank.with_launches([(0, one) for one in (plain, *pair)])
        for launch in (one for one in ngrams if one not in pair):
            # Every reply but the calibration's, since an n-gram table remembers the untimed ones too.
            knobs, replies = launch.config.knobs, [one.reply for one in launch.samples if one.reply.prompt_ids]
            predicted_ms = sum(model.decode_ms(model.works(knobs, replies), knobs, launch.load))
            errors.append(abs(sum(one.decode_ms for one in replies) / predicted_ms - 1))
    return errors


def worst_memory_errors(recording: Recording, setup: Setup, choices: int) -> list[float]:
    """For each choice of three launches, the worst error of the others' peaks."""
    fit = setup.fit(recording.header.limit_mib)
    seen = fit.observations([Trial(one.config, one.outcome, launch=one) for one in sound(recording)])
    worst = []
    for three in _some(list(itertools.combinations(seen, 3)), choices if len(seen) > 3 else 0):
        model = fit.model.corrected(three)
        others = [one for one in seen if one not in three]
        worst.append(max(abs(model.estimate(o.demand, o.filled_tokens).device_mib / o.peak_mib - 1) for o in others))
    return worst


def _some(choices: list, count: int) -> list:
    return random.Random(0).sample(choices, min(count, len(choices)))
