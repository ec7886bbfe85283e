"""Stored studies whose speeds follow a formula, for reports and exports. No server runs, and nothing is measured."""

import itertools
import random
from dataclasses import replace

from tuner.core.documents import load_document
from tuner.core.history import Launch, Purpose, Sample, Trial
from tuner.core.paths import shipped
from tuner.core.records import Card, Config, Finding, Load, Outcome, Reply
from tuner.describe.shape import ModelShape
from tuner.prove.proof import Depth, Proof, Quality
from tuner.store.run import RunInfo
from tuner.study.conclusion import Checked, Conclusion, Verdict
from tuner.study.nightly.night import NIGHTLY, Circumstances, Night, Offer, Status
from tuner.study.result import OPTIMIZE

CARD = Card("NVIDIA GeForce RTX 5090 Laptop GPU", 24_463, driver="580.65", power_limit_w=175)
ENGINE = "made-up engine"
REPLY_TEXT = "a confidential reply"
OOM = "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 4096.00 MiB on device 0: cudaMalloc failed: out of memory"
KV_CONTEXT = {"f16": 32_768, "q8_0": 65_536, "q4_0": 131_072}


def config(draft=0, kv_type="f16", ubatch=512, threads=8):
    knobs = {"speculation": "mtp", "draft_max": draft} if draft else {"speculation": "none"}
    knobs |= {"ubatch": ubatch, "kv_type": kv_type, "context": KV_CONTEXT[kv_type], "threads": threads}
    flags = f"-m /models/qwen.gguf -c {knobs['context']} -np 1 -ub {ubatch} -t {threads} -ctk {kv_type} -ctv {kv_type}"
    argv = (flags + (f" --spec-type draft-mtp --spec-draft-n-max {draft}" if draft else "")).split()
    return Config(tuple(argv), knobs, files={"model": argv[1]})


OWN, BEST, PLAIN, LONG = config(16), config(4), config(), config(4, "q4_0")


def launch(config, purpose=Purpose.SEARCH, round=0, requests=8):
    """The draft length matters much, the cache type a little, the ubatch only to prefill, and threads not at all."""
    rng, knobs = random.Random(repr((config.argv, purpose, round))), config.knobs
    draft = knobs.get("draft_max", 0)
    kept = sum(0.7**n for n in range(1, draft + 1))
    token_ms = (25 + 3 * draft) / (1 + kept) * {"f16": 1, "q8_0": 1.05, "q4_0": 1.15}[knobs["kv_type"]]
    samples = []
    for number in range(requests):
        prompt_ms, decode_ms = (ms * rng.uniform(0.96, 1.04) for ms in (200 + 25_600 / knobs["ubatch"], 255 * token_ms))
        drafted, accepted = (int(256 / (1 + kept) * count) for count in (draft, kept))
        seconds = prompt_ms / 1000, (prompt_ms + decode_ms) / 1000
        reply = Reply(400, 0, prompt_ms, 256, decode_ms, drafted, accepted, *seconds, text=REPLY_TEXT)
        samples.append(Sample(f"{purpose}-{round}-{number}", "code", reply))
    peak_mib = 19_000 + 150 * draft + knobs["ubatch"] / 2 + knobs["context"] / 200
    facts = {"engine": ENGINE, "total_s": 30, "context_tokens": knobs["context"], "peak_memory_mib": peak_mib}
    return Launch(config, purpose, tuple(samples), round=round, peak_memory_by_device_mib={"CUDA0": peak_mib}, **facts)


def under_load(launch, users):
    """Alone and with so many users, whom a draft slows more than it does one."""
    slower = 1 + (users - 1) * (0.2 + 0.05 * launch.config.knobs.get("draft_max", 0))
    crowded, clock_s = [], [0.0] * users
    for number, one in enumerate(launch.samples):
        reply = replace(one.reply, decode_ms=one.reply.decode_ms * slower)
        reply = replace(reply, wall_s=reply.first_token_s + reply.decode_ms / 1000)
        start_s = clock_s[number % users]
        clock_s[number % users] += reply.wall_s
        timing = {"load": Load(users), "planned_s": start_s, "started_s": start_s}
        crowded.append(replace(one, request_id=f"{one.request_id}+", reply=reply, **timing))
    return replace(launch, samples=(*crowded, *launch.samples), load=Load(users))


def failed(config, message=OOM, log=OOM, outcome=Outcome.OUT_OF_MEMORY):
    return Trial(config, outcome, message, 5, Launch(config, Purpose.SEARCH, (), outcome, message, log_tail=log))


def trials(count):
    """Each with a command of its own; every tenth runs out of memory."""
    grid = list(itertools.product((0, 1, 2, 3, 4, 6, 8, 12, 16), KV_CONTEXT, (128, 256, 512, 1024)))
    random.Random(0).shuffle(grid)
    others = (config(*point, threads) for threads in itertools.count(9) for point in grid)
    for number, one in enumerate(itertools.islice(itertools.chain((OWN, PLAIN, BEST, LONG), others), count), 1):
        yield Trial(one, Outcome.OK, "", 30, launch(one)) if number % 10 else failed(one)


def store_study(store, name="made-up", *, count=40, card=CARD, verdict=Verdict.IMPROVED, argv=None, more=(), **details):
    """`argv` takes the place of the winner's flags, and `more` are further trials."""
    shape = load_document(shipped("studies") / "shapes" / "qwen3.6-27b-mtp-q4_k_m.yaml", ModelShape)
    details = {
        **{"model": "made-up-27B", "workload": "coding", "dialect": "llama.cpp", "baseline_argv": OWN.argv},
        **{"program": ["llama-server"], "image": None, "env": {}, "directory": "", "left_out": ["--api-key", "--port"]},
        "limit_mib": 23_800,
        "shapes": {"target": shape.model_dump(mode="json"), "drafter": None, "projector_mib": 0},
        **details,
    }
    run_id = store.begin_run(store.open_study(name, {}), OPTIMIZE, ENGINE, card, RunInfo(**details))
    for trial in (*trials(count), *more):
        store.add_trial(run_id, trial)
    if verdict == Verdict.UNFINISHED:
        return
    if verdict == Verdict.NOTHING_FITS:
        store.end_run(run_id, Conclusion(verdict=verdict, reason="No config ran."))
        return
    best = replace(BEST, argv=tuple(argv or BEST.argv)) if verdict == Verdict.IMPROVED else OWN
    for round, one in itertools.product(range(3), dict.fromkeys((OWN, best, PLAIN, LONG))):
        timed = launch(one, Purpose.CONFIRM, round)
        store.add_launch(run_id, under_load(timed, details["load"].concurrency) if "load" in details else timed)
    depths = {best: Depth(32_000, 1400, 61, 76, 20_100), LONG: Depth(130_000, 900, 38, 66, 21_000)}
    conclusion = Conclusion(
        verdict=verdict,
        baseline=OWN.argv,
        recommended=best.argv,
        checked=[Checked(argv=one.argv, proof=Proof(depth=depth)) for one, depth in depths.items()],
        quality={"q4_0": Quality("q4_0", "f16", 16_000, 0.021, 0.94, 0.9, 1.0)},
        notes=["These figures are made up."],
    )
    store.end_run(run_id, conclusion)


def store_nights(store, name="made-up"):
    """A reference, two good nights, one that served nothing, and a regression with an offer."""
    speeds = ((Status.REFERENCE, 75), (Status.OK, 74), (Status.OK, 76), (Status.FAILED, None), (Status.REGRESSION, 52))
    for day, (status, speed) in enumerate(speeds):
        run_id = store.begin_run(store.study(name), NIGHTLY, ENGINE, CARD, store.runs(store.study(name))[0].info)
        slower = status == Status.REGRESSION
        night = Night(
            **{"run_id": run_id, "started_at": 1_780_000_000 + 86_400 * day, "watched": "it", "argv": BEST.argv},
            **{"status": status, "surroundings": Circumstances(engine=ENGINE), "decode_tokens_per_s": speed},
            findings=[Finding("decode", "Decode is 31% slower.")] if slower else [],
            offer=Offer(argv=config(2).argv, diff=(), speedup=None) if slower else None,
        )
        store.end_run(run_id, night)
