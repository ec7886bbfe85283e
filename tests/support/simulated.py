"""A made-up card and engine on a virtual clock, for studies whose best config is known.

Its costs are invented. N-gram drafts follow the product's own rules, so it tests the search and not those rules.
"""

import itertools
import random
from collections import deque
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from tests.support.cli import parse_space
from tuner.core.documents import load_document
from tuner.core.history import Sample
from tuner.core.paths import shipped
from tuner.core.records import ONE_USER, Card, Device, Failure, Load, Outcome, Reply, Request, Round, choice_of
from tuner.describe import placement
from tuner.describe.dialect import find_dialect
from tuner.describe.engine import Engine
from tuner.describe.knobs import Baseline
from tuner.describe.shape import ModelShape
from tuner.describe.space_file import load_space
from tuner.describe.workloads import Workload
from tuner.machine.group import card_of
from tuner.measure.server import Server, Startup, Testbed, Unservable
from tuner.predict.ngrams import rule_for
from tuner.predict.speculation import speculation_of
from tuner.predict.transcript import Transcript
from tuner.setup.settings import Settings
from tuner.setup.setup import Setup
from tuner.setup.sizing import Sizing
from tuner.store.store import Store
from tuner.study.optimize import optimize
from tuner.study.result import load_result

PROMPT_TOKENS, REPLY_TOKENS = 300, 96
LOAD_S = 4.0
NOT_SIMULATED = "it is not simulated"


def shape(name):
    loaded = load_document(shipped("studies") / "shapes" / f"{name}.yaml", ModelShape)
    return loaded.model_copy(update={"fingerprint": name})


def tasks_named(name, count):
    return [(Request(f"{name}-{n}", "chat", ({"role": "user", "content": name},), REPLY_TOKENS),) for n in range(count)]


def setup_of(
    flags,
    *,
    model="qwen3.6-27b-mtp-q4_k_m",
    drafter=None,
    dialect="llama.cpp-v1",
    knobs=None,
    load=ONE_USER,
    held_out=200,
    cards_mib=(24000,),
    rollback_slots=None,
    **settings,
):
    engine = Engine.assumed(find_dialect(dialect).model_copy(update={"rollback_slots": rollback_slots}))
    target = shape(model)
    drafter = shape(drafter) if isinstance(drafter, str) else drafter
    command = engine.split(f"-m model.gguf -np 1 --fit off -fa on {flags}".split())
    shapes = {"target_shape": target, "drafter_shape": drafter}
    sets = tasks_named("warm-up", 1), tasks_named("search", 100), tasks_named("confirm", held_out)
    devices = [Device(f"CUDA{place}", "Simulated", mib) for place, mib in enumerate(cards_mib)]
    return Setup(
        settings=Settings(**{"budget": 1800, **settings}),
        card=card_of(devices) if len(devices) > 1 else Card("Simulated", *cards_mib),
        baseline=Baseline(
            engine,
            command,
            target.layers,
            drafter and "drafter.gguf",
            build="simulated",
            devices=tuple(one.name for one in devices),
            **shapes,
        ),
        target=target,
        drafter=drafter,
        space_file=parse_space({"knobs": knobs}) if knobs else load_space("default"),
        workload=Workload("simulated", "simulated", *sets, mix=1, load=load),
        given_argv=command.argv,
        sizing=Sizing(max(6, 2 * load.concurrency), None, 0, 0),
    )


def with_choices(flags, *, models=(), drafters=None, builds=None, **own):
    """Other models by their shapes' names, and drafters and builds as names with their shapes and dialects."""
    offered = {
        "model": {name: {"model": name} for name in models},
        "drafter": {name: {"drafter": one} for name, one in (drafters or {}).items()},
        "build": {name: {"dialect": one} for name, one in (builds or {}).items()},
    }
    others = {}
    for names in itertools.product(*([None, *some] for some in offered.values())):
        if chosen := {knob: name for knob, name in zip(offered, names, strict=True) if name}:
            changes = {key: it for knob, name in chosen.items() for key, it in offered[knob][name].items()}
            setup = setup_of(flags, **own | changes)
            base = setup.baseline
            command = base.command.with_flag(base.engine.flag("--model", f"{chosen.get('model', 'model')}.gguf"))
            drafter = base.drafter and f"{chosen.get('drafter', 'drafter')}.gguf"
            base = replace(base, command=command, drafter=drafter, build=chosen.get("build", base.build))
            others[tuple(chosen.items())] = replace(setup, baseline=base)
    return setup_of(flags, **own).with_others(others)


@dataclass
class SimulatedTestbed(Testbed):
    setup: Setup
    limit_mib: float = 24000
    copied: Any = lambda knobs: 0.0  # share of a reply's passages that come from its prompt
    acceptance: Any = lambda knobs: 0.75
    prompt_spread: float = 0.0  # by which one prompt's acceptance is above or below that
    slowness: Any = lambda knobs: 1.0
    launch_noise: float = 0.0
    hidden_mib: float = 200  # that the memory model does not know of
    identity: str = "simulated"
    seed: int = 0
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
        setup = self.setup.others.get(choice_of(config.knobs), self.setup)
        estimate = setup.fit(self.limit_mib).estimate(config)
        memory_mib = estimate.device_mib + self.hidden_mib
        if estimate.needed_mib + self.hidden_mib > self.limit_mib:
            raise Failure(Outcome.OUT_OF_MEMORY, "The simulated card is full.")
        yield _Server(self, config.knobs, memory_mib, random.Random(f"{self.seed} {len(self.launched)}"))

    def pass_ms(self, knobs, batch, steps):
        kind, layers = placement.parse(knobs.get("placement", "gpu"))
        on_cpu = {"experts": 0.02 * layers, "layers": 0.1 * (self.setup.target.layers + 1 - layers)}.get(kind, 0)
        cost_ms = 20 + 3 * (batch > 1) + 0.8 * min(batch - 1, 64) + 0.2 * max(batch - 65, 0) + 2 * steps
        return cost_ms * (1 + on_cpu) * self.slowness(knobs)

    def prompt_ms(self, knobs):
        return 0.3 * (PROMPT_TOKENS + 60 * -(-PROMPT_TOKENS // knobs["ubatch"]))

    def true_seconds(self, knobs, users=1):
        """The server's time for one request, of a drafter alone or of no speculation."""
        depth, slots = knobs.get("draft_max", 0), min(users, knobs["parallel"])
        chances = [self.acceptance(knobs) + sign * self.prompt_spread for sign in (-1, 1)]
        rounds = sum(_expected_rounds(depth, chance) for chance in chances) / 2
        return (self.prompt_ms(knobs) + rounds * self.pass_ms(knobs, slots * (1 + depth), depth) / slots) / 1000


def _expected_rounds(depth, chance):
    left = [0.0]
    for tokens in range(1, REPLY_TOKENS):
        most = min(depth, tokens - 1)
        odds = [chance**n * (1 - chance) for n in range(most)] + [chance**most]
        left.append(1 + sum(odd * left[tokens - n - 1] for n, odd in enumerate(odds)))
    return left[-1]


@dataclass
class _Slot:
    request: Request
    output: tuple
    plan: deque
    started_s: float
    first_s: float = 0.0
    rounds: list = field(default_factory=list)
    last_s: float = 0.0


class _Server(Server):
    def __init__(self, testbed, knobs, memory_mib, rng):
        self.startup = Startup(LOAD_S, knobs["context"])
        self._testbed, self._knobs, self._memory_mib, self._rng = testbed, knobs, memory_mib, rng
        self._pace = rng.lognormvariate(0, testbed.launch_noise)
        self._speculation = speculation_of(knobs, testbed.setup.baseline.engine)

    def prompt_ids(self, request):
        return tuple(random.Random(request.id).choices(range(50_000), k=PROMPT_TOKENS))

    def serve(self, tasks, load, serving):
        for request, sample in self._run([(task[0], self._written(task[0])) for task in tasks], load, serving):
            serving.add(request, sample)

    def pin(self, texts, users, serving):
        asked = [(Request(one.request_id, one.kind, (), REPLY_TOKENS), tuple(one.output_ids)) for one in texts]
        for _, sample in self._run(asked, Load(users), serving):
            serving.samples.append(replace(sample, timed=False, pinned=True))

    def tokenize(self, text):
        raise Unservable(NOT_SIMULATED)

    def complete(self, ids, max_tokens, *, top=0, reuse=False):
        raise Unservable(NOT_SIMULATED)

    def peak_memory_mib(self):
        return self._memory_mib

    def _run(self, asked, load, serving):
        """All slots share each pass. One that has no request left stays as busy, as it would under ballast."""
        testbed, waiting, busy = self._testbed, deque(asked), []
        slots, began_s = min(load.concurrency, self._knobs["parallel"], len(asked)), testbed.clock_s
        while busy or (waiting and testbed.clock_s < serving.until):
            while waiting and len(busy) < slots and testbed.clock_s < serving.until:
                request, output = waiting.popleft()
                busy.append(slot := _Slot(request, output, deque(self._plan(request, output)), testbed.clock_s))
                testbed.clock_s += testbed.prompt_ms(self._knobs) / 1000
                slot.first_s = slot.last_s = testbed.clock_s
            drafts = [slot.plan.popleft() for slot in busy]
            batch = sum(1 + drafted for drafted, _, _ in drafts) * slots / len(busy)
            cost_ms = testbed.pass_ms(self._knobs, batch, max(steps for _, _, steps in drafts))
            testbed.clock_s += cost_ms * self._pace * self._rng.gauss(1, 0.02) / 1000
            for slot, (drafted, right, _) in zip(list(busy), drafts, strict=True):
                slot.rounds.append(Round(drafted, right, 1000 * (testbed.clock_s - slot.last_s)))
                slot.last_s = testbed.clock_s
                if not slot.plan:
                    busy.remove(slot)
                    at_s = slot.started_s - began_s
                    timing = {"load": load, "planned_s": at_s, "started_s": at_s, "stretch": load.concurrency / slots}
                    yield slot.request, replace(Sample.of(slot.request, self._reply(slot)), **timing)

    def _written(self, request):
        rng, prompt, output = random.Random(self._rng.random()), self.prompt_ids(request), []
        while len(output) < request.max_tokens:
            at, length = rng.randrange(PROMPT_TOKENS - 60), rng.randint(10, 60)
            is_copied = rng.random() < self._testbed.copied(self._knobs)
            output += prompt[at : at + length] if is_copied else rng.sample(range(50_000), length)
        return tuple(output[: request.max_tokens])

    def _reply(self, slot):
        counters = sum(one.drafted for one in slot.rounds), sum(one.accepted for one in slot.rounds)
        first_s, wall_s = slot.first_s - slot.started_s, slot.last_s - slot.started_s
        traces = {"rounds": tuple(slot.rounds), "prompt_ids": self.prompt_ids(slot.request), "output_ids": slot.output}
        figures = (PROMPT_TOKENS, 0, 1000 * first_s, len(slot.output), 1000 * (wall_s - first_s), *counters)
        return Reply(
            *figures, first_s, wall_s, " ".join(map(str, self._rng.sample(range(50_000), 20))), "length", **traces
        )

    def _plan(self, request, output):
        """Whether a drafter guesses a token follows from the text, so that the same text gets the same counts."""
        prompt, wanted = self.prompt_ids(request), self._speculation
        blank = Reply(0, 0, 0, len(output), 0, 0, 0, 0, 0, "", "length", prompt_ids=prompt, output_ids=output)
        transcript = Transcript([blank])
        (span,) = transcript.spans
        rule = wanted.ngram and rule_for(wanted.ngram, transcript)
        if rule:
            rule.begin(span)
        sign = random.Random(f"{self._testbed.seed} {request.id}").choice((-1, 1))
        chance, rng = (
            self._testbed.acceptance(self._knobs) + sign * self._testbed.prompt_spread,
            random.Random(hash(output)),
        )
        is_guessed = [rng.random() < chance for _ in range(2 * len(output))]
        at = span.output
        while at < span.last:
            (drafted, right), steps = rule.propose(at) if rule else (0, 0), 0
            if not drafted and wanted.drafter:
                drafted = steps = wanted.drafter.draft_max
                right = [*is_guessed[at - span.output :][:drafted], False].index(False)
            drafted = min(drafted, span.last - at - 1)
            yield drafted, min(right, drafted), steps
            at += min(right, drafted) + 1


class _SearchedError(Exception):
    pass


def study(testbed, storage=None):
    with closing(Store(storage)) as store:
        return load_result(store, *optimize(testbed.setup, testbed, store, lambda _: None))


def search(testbed):
    """The trials of a study that is stopped before its confirmation."""

    def stop(progress):
        if progress.stage == "confirm":
            raise _SearchedError

    with closing(Store()) as store:
        with suppress(_SearchedError):
            optimize(testbed.setup, testbed, store, stop)
        return store.trials(store.study(testbed.setup.name))
