"""A made-up card and engine on a virtual clock, for searches whose best config is known.

Its costs are invented. N-gram drafts follow the product's own rules, so it tests the search and not those rules.
"""

import random
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tuner.core import paths
from tuner.core.documents import load_document
from tuner.core.history import Sample
from tuner.core.paths import shipped
from tuner.core.records import Card, Failure, Outcome, Reply, Request, Round
from tuner.describe import placement
from tuner.describe.dialect import find_dialect
from tuner.describe.engine import Engine
from tuner.describe.knobs import Baseline
from tuner.describe.shape import ModelShape
from tuner.describe.space_file import load_space, parse_space
from tuner.describe.workloads import load_workload
from tuner.measure.runner import Runner
from tuner.measure.server import Completion, Server, Startup, Testbed
from tuner.predict.ngrams import rule_for
from tuner.predict.speculation import speculation_of
from tuner.predict.transcript import Transcript
from tuner.search.earlier import earlier_studies
from tuner.search.loop import Search
from tuner.search.state import SearchState
from tuner.search.trials import Trials
from tuner.setup.budget import SEARCH_SHARE
from tuner.setup.settings import Settings
from tuner.setup.setup import Setup
from tuner.study.result import OPTIMIZE

PROMPT_TOKENS = 600
LOAD_S = 4.0


def shape(name):
    return load_document(shipped("studies") / "shapes" / f"{name}.yaml", ModelShape).model_copy(
        update={"fingerprint": name}
    )


def setup_of(flags, *, model="qwen3.6-27b-mtp-q4_k_m", drafter=None, dialect="llama.cpp", knobs=None, **settings):
    engine, target = Engine.assumed(find_dialect(dialect)), shape(model)
    command = engine.split(f"-m model.gguf -np 1 --fit off -fa on {flags}".split())
    return Setup(
        settings=Settings(**{"workload": "chat", "reply_tokens": 96, "budget": 1800, **settings}),
        card=Card("Simulated", 24000),
        baseline=Baseline(engine, command, target.layers, drafter and "drafter.gguf", build="simulated"),
        target=target,
        drafter=drafter and shape(drafter),
        space_file=parse_space({"knobs": knobs}) if knobs else load_space("default"),
        workload=load_workload(settings.get("workload", "chat")),
        given_argv=command.argv,
    )


@dataclass
class SimulatedTestbed(Testbed):
    setup: Setup
    limit_mib: float = 24000
    copied: float = 0.0  # share of a reply's passages that come from its prompt
    passage_tokens: Any = lambda request: (10, 60)
    acceptance: Any = lambda knobs: 0.75
    answer: Any = lambda request, ask: ask()  # where a test puts its fault
    hidden_mib: float = 200  # that the memory model does not know of
    identity: str = "simulated"
    clock_s: float = 0.0
    launched: list = field(default_factory=list)

    @property
    def card(self):
        return self.setup.card

    def now(self):
        return self.clock_s

    @contextmanager
    def launch(self, config, log_path):
        self.clock_s += LOAD_S
        self.launched.append(config)
        memory_mib = self.setup.fit(self.limit_mib).estimate(config).device_mib + self.hidden_mib
        if memory_mib > self.limit_mib:
            raise Failure(Outcome.OUT_OF_MEMORY, "The simulated card is full.")
        yield _Server(self, config.knobs, memory_mib)

    def round_ms(self, knobs, drafted, steps):
        kind, layers = placement.parse(knobs.get("placement", "gpu"))
        on_cpu = {"experts": 0.02 * layers, "layers": 0.1 * (self.setup.target.layers + 1 - layers)}.get(kind, 0)
        return (20 + 3 * bool(drafted) + 0.8 * drafted + 2 * steps) * (1 + on_cpu)

    def true_tokens_per_s(self, knobs):
        """Of a drafter alone."""
        depth, chance = knobs.get("draft_max", 0), self.acceptance(knobs)
        return 1000 * sum(chance**n for n in range(depth + 1)) / self.round_ms(knobs, depth, depth)


class _Server(Server):
    def __init__(self, testbed, knobs, memory_mib):
        self.startup = Startup(LOAD_S, knobs["context"])
        self._testbed, self._knobs, self._memory_mib = testbed, knobs, memory_mib

    def prompt_ids(self, request):
        return tuple(random.Random(request.id).choices(range(50_000), k=PROMPT_TOKENS))

    def serve(self, tasks, load, serving):
        for request in (request for task in tasks for request in task):
            serving.add(request, Sample.of(request, self._testbed.answer(request, partial(self._reply, request))))
            if serving.stop():
                return

    def pin(self, texts, users, serving):
        raise NotImplementedError

    def _reply(self, request):
        rng = random.Random(repr((request.id, request.seed, sorted(self._knobs.items()))))
        prompt, output = self.prompt_ids(request), []
        while len(output) < request.max_tokens:
            at, length = rng.randrange(PROMPT_TOKENS - 60), rng.randint(*self._testbed.passage_tokens(request))
            output += (
                prompt[at : at + length] if rng.random() < self._testbed.copied else rng.sample(range(50_000), length)
            )
        output = tuple(output[: request.max_tokens])
        rounds = tuple(self._rounds(prompt, output, rng))
        prompt_ms = 0.3 * (PROMPT_TOKENS + 60 * -(-PROMPT_TOKENS // self._knobs["ubatch"]))
        decode_ms = sum(one.ms for one in rounds)
        self._testbed.clock_s += (prompt_ms + decode_ms) / 1000
        counters = sum(one.drafted for one in rounds), sum(one.accepted for one in rounds)
        times = prompt_ms / 1000, (prompt_ms + decode_ms) / 1000
        traces = {"rounds": rounds, "prompt_ids": prompt, "output_ids": output}
        text = " ".join(map(str, rng.sample(range(50_000), 20)))
        return Reply(PROMPT_TOKENS, 0, prompt_ms, len(output), decode_ms, *counters, *times, text, "length", **traces)

    def _rounds(self, prompt, output, rng):
        wanted = speculation_of(self._knobs, self._testbed.setup.baseline.engine)
        blank = Reply(0, 0, 0, len(output), 0, 0, 0, 0, 0, "", "length", prompt_ids=prompt, output_ids=output)
        transcript = Transcript([blank])
        (span,) = transcript.spans
        rule = wanted.ngram and rule_for(wanted.ngram, transcript)
        if rule:
            rule.begin(span)
        at = span.output
        while at < span.last:
            (drafted, right), steps = rule.propose(at) if rule else (0, 0), 0
            if not drafted and wanted.drafter:
                drafted = steps = wanted.drafter.draft_max
                while right < drafted and rng.random() < self._testbed.acceptance(self._knobs):
                    right += 1
            drafted = min(drafted, span.last - at - 1)
            right = min(right, drafted)
            yield Round(drafted, right, self._testbed.round_ms(self._knobs, drafted, steps) * rng.gauss(1, 0.02))
            at += right + 1

    def tokenize(self, text):
        return tuple(range(len(text) // 4))

    def complete(self, ids, max_tokens, *, top=0, reuse=False):
        return Completion(self.ask(Request("completion", "completion", (), max_tokens)))

    def peak_memory_mib(self):
        return self._memory_mib


def search(testbed, store):
    """The search alone, as a study runs it."""
    setup = testbed.setup
    study = store.open_study(setup.name, setup.spec)
    state = SearchState(setup, setup.fit(testbed.limit_mib), store.trials(study, traces=True))
    state.start_warm(earlier_studies(store, setup, study, testbed.identity))
    run_id = store.begin_run(study, OPTIMIZE, testbed.identity, testbed.card, setup.info)
    runner = Runner(testbed, paths.home() / "logs", lambda _: None, setup.workload.warmup[0])
    trials = Trials(state, runner, store, study, run_id, lambda _: None)
    found = Search(trials, testbed.now, testbed.now() + SEARCH_SHARE * setup.settings.budget, setup.settings.trials)
    found.run(store.database)
    return state, found.stopped
