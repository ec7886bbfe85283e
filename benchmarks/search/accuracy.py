"""How near the two models come, after three launches, to the recording's other launches."""

import itertools
import random
from dataclasses import replace

from benchmarks.search.splits import sound
from tuner.core.history import Launch, Trial
from tuner.describe.engine import Engine
from tuner.predict.speculation import speculation_of
from tuner.predict.speed import SpeedModel
from tuner.search.guide import LONG_DRAFT, SHORT_DRAFT
from tuner.setup.recording import Recording
from tuner.setup.setup import Setup


def ngram_errors(recording: Recording, choices: int) -> tuple[list[float], int]:
    """Of each other n-gram launch's decode speed on its own text, and how many of them got no prediction."""
    launches, is_recurrent = sound(recording), recording.header.target.is_recurrent
    engine = Engine.assumed(recording.header.dialect)
    ngrams = [
        one for one in launches if (it := speculation_of(one.config.knobs, engine)) and it.ngram and not it.drafter
    ]
    plain = next(one for one in launches if one.config.knobs["speculation"] == "none")
    short = [one for one in ngrams if one.config.knobs["ngram_draft_max"] <= SHORT_DRAFT]
    long = [one for one in ngrams if one.config.knobs["ngram_draft_max"] >= LONG_DRAFT]
    errors, unpredicted = [], 0
    for pair in _some(list(itertools.product(short, long)), choices):
        model = SpeedModel.fit([_replies(one) for one in (plain, *pair)], is_recurrent, engine)
        for launch in (one for one in ngrams if one not in pair):
            knobs, replies = _replies(launch)
            on_its_text = replace(model, evidence=()).with_texts([(knobs, replies)], is_recurrent)
            measured = 1000 * sum(one.decoded_tokens for one in replies) / sum(one.decode_ms for one in replies)
            if predicted := on_its_text.decode_tokens_per_s(knobs):
                errors.append(abs(predicted.value / measured - 1))
            else:
                unpredicted += 1
    return errors, unpredicted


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


def _replies(launch: Launch):
    """Every reply but the calibration's, since an n-gram table remembers the untimed ones too."""
    return launch.config.knobs, [sample.reply for sample in launch.samples if sample.reply.prompt_ids]


def _some(choices: list, count: int) -> list:
    return random.Random(0).sample(choices, min(count, len(choices)))
