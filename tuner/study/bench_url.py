"""A server that is already running, over several rounds. Nothing is launched or stored."""

import os
import secrets
from dataclasses import replace
from functools import partial

from tuner.core import paths
from tuner.core.errors import BadInput
from tuner.core.history import Launch, Purpose
from tuner.core.records import Finding, Outcome, Task
from tuner.core.text import many
from tuner.describe.workloads import load_workload
from tuner.measure.attached import KEY_VARIABLE, AttachedTestbed
from tuner.measure.clock import Clock
from tuner.measure.runner import Runner, Session
from tuner.prove.figures import broken_slos, figures
from tuner.setup.load import chosen_load
from tuner.setup.progress import Progress, Watcher
from tuner.setup.settings import Settings
from tuner.setup.sizing import Prompts, measure_sizing, with_sessions
from tuner.study.bench import Assessment, Measured
from tuner.study.conclusion import Conclusion, Verdict
from tuner.study.result import make_row

ROUNDS = 5
MAX_ROUND_S = 30  # its users are waiting
LAUNCHING = ("command", "source", "model", "draft", "binary", "image", "engine", "launcher", "pause")


def bench_url(url: str, settings: Settings, rounds: int | None, tasks: int | None, watcher: Watcher) -> Assessment:
    if given := [key for key in LAUNCHING if getattr(settings, key)]:
        option = Settings.model_fields[given[0]].alias or given[0]
        raise BadInput(f"--url measures a server as it runs, so --{option} has no effect.", "Leave out one of them.")
    workload = load_workload(settings.workload)
    load = chosen_load(settings, workload)
    clock = settings.machine.clock if settings.machine else Clock()
    testbed = AttachedTestbed(url, os.environ.get(KEY_VARIABLE), settings.hang_timeout, clock)
    until, most = testbed.now() + settings.budget, rounds or ROUNDS
    runner = Runner(testbed, paths.logs(), lambda _: None, workload.warmup[0])
    sized: list[Prompts] = []

    def size(session: Session) -> None:
        allowance_s = min(settings.budget / (most + 1), MAX_ROUND_S)
        sizing = measure_sizing(session, settings, replace(workload, load=load), allowance_s)
        sessions = with_sessions(settings, replace(workload, load=load), sizing.session_tokens)
        sized.append(Prompts(sessions, sizing, settings.seed))

    def serve(fresh: list[Task], session: Session) -> None:
        session.serve(fresh, load, until=until)

    last = runner.measure(testbed.config, Purpose.SIZING, size)
    done: list[Launch] = []
    # The server may remember the prompts and replies of an earlier bench, and draft from them.
    first_round = 0 if "seed" in settings.model_fields_set else secrets.randbelow(2**20)
    notes = sized[0].sizing.notes(sized[0].workload, settings) if sized else []
    while last.outcome == Outcome.OK and len(done) < most and testbed.now() < until:
        seen = {sample.request_id for launch in done for sample in launch.samples}
        wanted = sized[0].confirm(first_round + len(done), tasks or sized[0].sizing.tasks, settings.seed)
        if not wanted or any(task[0].id in seen for task in wanted):  # the server may remember them
            notes.append(f"The workload had new prompts for {many(len(done), 'round')}. Give more prompts for more.")
            break
        done.append(last := runner.measure(testbed.config, Purpose.CONFIRM, partial(serve, wanted), round=len(done)))
        rate = f", {figures([last]).output_tokens_per_s.value:,.1f} t/s in all" if last.counted else ""
        left_s = max(until - testbed.now(), 0)
        watcher(Progress("confirm", f"Round {len(done)} with {load}: {last.outcome}{rate}", left_s=left_s))
    served = [launch for launch in done if launch.counted]
    findings = [Finding("slo", message) for message in broken_slos(served, settings.slo)]
    if last.outcome != Outcome.OK:
        findings.append(Finding(str(last.outcome), last.message))
    elif not served:
        findings.append(Finding("context", "It served none of the workload's prompts."))
    if testbed.was_busy:
        notes.append("The server was answering others too, which slowed these requests. Run it again when it is idle.")
    if not (settings.concurrency or settings.request_rate or workload.load) and testbed.props.total_slots > 1:
        notes.append(
            f"It has {testbed.props.total_slots} slots, and was measured for one user. Add --concurrency for more."
        )
    row = make_row(served, Conclusion(verdict=Verdict.UNFINISHED), None, (), confirmed=True) if served else None
    row = row and replace(row, figures=figures(served, slos=settings.slo))
    measured = Measured(testbed.config, testbed.identity, row)
    return Assessment("", testbed.card, measured, tuple(findings), (*notes, *runner.notes()), load=load)
