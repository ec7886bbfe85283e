"""How much of the workload one launch answers, given the budget and the speed of this server.

A study is sized once, in its first launch, so that all its trials answer the same prompts.
"""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, takewhile

from tuner.core.records import ONE_USER, Load, Request, Task
from tuner.describe.workloads import BUILT_IN, Workload, filler, load_workload
from tuner.describe.workloads.workload import CHARACTERS_PER_TOKEN, REPLY_TOKENS
from tuner.measure.runner import Session
from tuner.measure.server import Server, Unservable
from tuner.setup.budget import launch_allowance_s
from tuner.setup.settings import Settings

MIN_TASKS, MAX_TASKS = 2, 12
MIN_REQUESTS_PER_USER, MAX_TASKS_PER_USER = 2, 4  # each user's first request meets a server that was idle
MIN_ARRIVALS = 8  # fewer seldom meet each other
FEWEST_ROUNDS = 4  # over which prompts that serve only once are spread
MIN_REPLY_TOKENS = 48
MIN_SESSION_TOKENS = 700
MIN_TURNS = 6  # of a recorded conversation, so that the users come to take each other's slots
HISTORY_REPLY_TOKENS = 8  # for a request that only loads a history
SESSION_CONTEXT_SHARE = 0.9
SESSION_TIME_SHARE = 0.2  # of a launch, for loading one session's history
OVERRUN = 1.5  # by which one task of each kind may exceed a launch's time
CALIBRATION_CHARACTERS = 1000
CALIBRATION_TOKENS = 16
CHECKED_BUILT_IN_TASKS = 72  # of each set; a later one that does not fit is refused when its turn comes


@dataclass(frozen=True)
class Sizing:
    tasks: int  # in one launch
    reply_tokens: int | None  # replies are cut here
    session_tokens: int
    context_tokens: int
    unfit: Sequence[Sequence[str]] = ()  # each request that cannot be served, and why
    turns: int | None = None  # a longer conversation is served in stretches of this many

    def notes(self, workload: Workload, settings: Settings) -> list[str]:
        notes = list(workload.notes)
        if self.unfit:
            (first, why), count = self.unfit[0], len(self.unfit)
            notes.append(f"{count} of the workload's prompts were left out, not cut. The first is {first}: {why}.")
        if self.reply_tokens and not settings.reply_tokens:
            notes.append(
                f"Replies were limited to {self.reply_tokens} tokens. A larger --budget allows longer ones, "
                "though not in a resumed study: give a new --name."
            )
        if self.turns:
            notes.append(
                f"Long conversations were replayed {self.turns} turns at a time, from their start or with up to "
                f"{self.session_tokens:,} tokens of history. A larger --budget allows more turns, and "
                "--session-tokens reaches later ones."
            )
        users = (workload.load or ONE_USER).concurrency or 0
        if self.tasks < users:
            notes.append(
                f"Only {self.tasks} of the {users} users had prompts of their own, and the others sent untimed copies. "
                "Give a workload with more prompts."
            )
        if self.tasks < workload.mix:
            notes.append(f"The budget allowed only {self.tasks} of the workload's {workload.mix} kinds of prompt.")
        elif any(not request.timed for task in workload.search[: self.tasks] for request in task):
            notes.append(
                f"Agent sessions ran to about {self.session_tokens:,} tokens of the {self.context_tokens:,} context. "
                "--session-tokens sets their length."
            )
        return notes


class Prompts:
    """A workload as one study uses it."""

    def __init__(
        self, workload: Workload, sizing: Sizing, seed: int, other_load: Load | None = None, *, once: bool = False
    ) -> None:
        """Comparisons also serve a few tasks under `other_load`. With `once`, no prompt is asked twice."""
        self._other_load = other_load
        self.once = once
        self.sizing = sizing
        self.workload = workload
        self._seed = seed
        self._unfit = {request_id for request_id, _ in sizing.unfit}

    @property
    def load(self) -> Load:
        return self.workload.load or ONE_USER

    @property
    def least_tasks(self) -> int:
        """In a round: one of each kind, and one for each user."""
        mix = self.workload.mix
        return min(self.tasks_per_round, -(-max(self.load.concurrency or self.sizing.tasks, 2) // mix) * mix)

    @property
    def tasks_per_round(self) -> int:
        mix = self.workload.mix
        spread = max(len(self.workload.confirm) // mix // FEWEST_ROUNDS, 1) * mix
        return min(self.sizing.tasks, spread) if self.once else self.sizing.tasks

    @property
    def other_load_tasks(self) -> int:
        """About what the other load adds to a round, in tasks of the study's own."""
        return max(self.load.concurrency or 0, 2) if self._other_load else 0

    def traffic(self, round: int, count: int, seed: int) -> dict[Load, list[Task]]:
        """A round's tasks under each load. The other load's come from the far end of the prompts."""
        if self.once and (round + 1) * count > max(len(self.workload.confirm), count):
            return {}
        traffic = {self.load: self.confirm(round, count, seed)}
        if other := self._other_load:
            few = max(other.concurrency or 0, min(count // (self.load.concurrency or 1), self.workload.mix))
            asked = {task[0].id for task in traffic[self.load]}
            tasks = self._take(self.workload.confirm[::-1], round, few, seed + round + 1)
            traffic[other] = [task for task in tasks if task[0].id not in asked]
            if not traffic[other] and count > 1:
                traffic[other].append(traffic[self.load].pop())
        return traffic

    def search(self, count: int | None = None) -> list[Task]:
        return self._take(self.workload.search, 0, count or self.sizing.tasks, self._seed)

    def confirm(self, round: int, count: int, seed: int) -> list[Task]:
        """New prompts for each round while they last, and new seeds always."""
        return self._take(self.workload.confirm, round, count, seed + round + 1)

    def soak(self, seed: int, count: int) -> list[Task]:
        return self._take(self.workload.confirm, 0, count, seed)

    def _take(self, tasks: Sequence[Task], round: int, count: int, seed: int) -> list[Task]:
        mix = self.workload.mix
        start = round * (count if count < mix else -(-count // mix) * mix)  # small rounds take the kinds in turn
        taken: list[Task] = []
        for number in range(start, start + len(tasks)):
            task = _stretch(
                tasks[number % len(tasks)], self.sizing.turns, self.sizing.session_tokens, number // len(tasks)
            )
            if len(taken) < count and not any(request.id in self._unfit for request in task):
                task_seed, again = (1009 * seed + number) % 2**31, number >= len(tasks)
                taken.append(tuple(self._sized(request, task_seed, again) for request in task))
            if len(taken) == count:
                break
        return taken

    def _sized(self, request: Request, seed: int, again: bool) -> Request:
        """A prompt's own seed holds once. The same text again would pass for a second measurement."""
        fields = {key: value for key, value in request.fields.items() if not (again and key == "seed")}
        return replace(request, seed=seed, fields=fields, max_tokens=_reply_tokens(request, self.sizing.reply_tokens))


def with_sessions(settings: Settings, workload: Workload, tokens: int) -> Workload:
    """Only a built-in workload's sessions have a length to choose. The user's file is not read again."""
    if settings.workload not in BUILT_IN:
        return workload
    return replace(load_workload(settings.workload, session_tokens=tokens), load=workload.load)


def measure_sizing(session: Session, settings: Settings, workload: Workload, allowance_s: float | None) -> Sizing:
    startup = session.server.startup
    ids = session.server.tokenize(filler(0, CALIBRATION_CHARACTERS))[: startup.context_tokens // 2]
    reply = session.complete("calibration", ids, CALIBRATION_TOKENS).reply
    replies = [sample.reply for sample in session.samples]
    sizing = size(
        settings,
        workload,
        startup.context_tokens,
        startup.load_s,
        slots=startup.slots,
        allowance_s=allowance_s,
        prefill_s_per_token=reply.prompt_ms / 1000 / max(reply.prompt_tokens, 1),
        decode_s_per_token=sum(one.decode_ms for one in replies)
        / 1000
        / max(sum(one.decoded_tokens for one in replies), 1),
    )
    workload = with_sessions(settings, workload, sizing.session_tokens)
    checked = CHECKED_BUILT_IN_TASKS if settings.workload in BUILT_IN else None
    tasks = chain(workload.search[:checked], workload.confirm[:checked])
    return replace(sizing, unfit=list(dict(_unfit(session.server, tasks, sizing.reply_tokens)).items()))


def size(
    settings: Settings,
    workload: Workload,
    context_tokens: int,
    load_s: float,
    *,
    prefill_s_per_token: float,
    decode_s_per_token: float,
    slots: int = 1,
    allowance_s: float | None = None,
) -> Sizing:
    allowance_s = allowance_s or launch_allowance_s(settings, load_s)
    affordable = max(SESSION_TIME_SHARE * allowance_s / max(prefill_s_per_token, 1e-6), MIN_SESSION_TOKENS)
    session_tokens = int(min(settings.session_tokens or affordable, SESSION_CONTEXT_SHARE * context_tokens))
    workload = with_sessions(settings, workload, session_tokens)
    load = workload.load or ONE_USER
    users = load.concurrency or 1
    first = list(workload.search[: MAX_TASKS if load == ONE_USER else max(MAX_TASKS, MAX_TASKS_PER_USER * users)])
    together = math.sqrt(min(users, slots))  # a guess: on an H200, 16 slots wrote 5 times as fast as one

    def seconds(tasks: Sequence[Task], cap: int | None) -> float:
        prompt_tokens = sum(len(_text(task[-1])) for task in tasks) / CHARACTERS_PER_TOKEN
        reply_tokens = sum(_reply_tokens(request, cap) for task in tasks for request in task)
        return prompt_tokens * prefill_s_per_token + reply_tokens * decode_s_per_token / together

    for_load, whole = _least_tasks(first, load), first
    fewest = max(math.ceil(for_load / workload.mix) * workload.mix, MIN_TASKS)
    cap, turns = settings.reply_tokens, None
    most_turns = max(map(len, first if settings.workload in BUILT_IN else chain(workload.search, workload.confirm)))
    while most_turns > MIN_TURNS and seconds(first[:fewest], cap or REPLY_TOKENS) > OVERRUN * allowance_s:
        turns = most_turns = max(MIN_TURNS, most_turns * 3 // 4)
        first = [_stretch(task, turns, session_tokens) for task in whole]
    least = first[:fewest]
    longest = max(request.max_tokens for task in first for request in task)
    while not settings.reply_tokens and seconds(least, cap) > OVERRUN * allowance_s and cap != MIN_REPLY_TOKENS:
        cap = max(MIN_REPLY_TOKENS, (cap or longest) * 3 // 4)
    counts = [count for count in range(workload.mix, len(first) + 1, workload.mix) if count >= len(least)]
    tasks = max((count for count in counts if seconds(first[:count], cap) <= allowance_s), default=len(least))
    if seconds(least, cap) > 2 * OVERRUN * allowance_s and not settings.session_tokens:
        tasks = min(max(MIN_TASKS, for_load), len(first))
    return Sizing(tasks, cap if cap and cap < longest else None, session_tokens, context_tokens, turns=turns)


def _stretch(task: Task, turns: int | None, session_tokens: int, lap: int = 0) -> Task:
    """Some turns of a long conversation: the latest whose history is affordable, and earlier ones in later laps."""
    if not turns or len(task) <= turns:
        return task
    later = range(turns, len(task) - turns + 1, turns)
    characters = session_tokens * CHARACTERS_PER_TOKEN
    starts = [0, *takewhile(lambda at: len(_text(task[at + turns - 1])) <= characters, later)]
    if not (start := starts[-1 - lap % len(starts)]):
        return task[:turns]
    history = replace(task[start], continues=False, timed=False, max_tokens=HISTORY_REPLY_TOKENS)
    return history, *task[start + 1 : start + turns]


def _least_tasks(tasks: Sequence[Task], load: Load) -> int:
    """Every user gets a task. The turns of a conversation count among a user's requests."""
    if load == ONE_USER:
        return 1
    wanted = MIN_REQUESTS_PER_USER * load.concurrency if load.concurrency else MIN_ARRIVALS
    requests = accumulate(sum(request.timed for request in task) for task in tasks)
    return max(load.concurrency or 1, 1 + sum(count < wanted for count in requests))


def _unfit(server: Server, tasks: Iterator[Task], cap: int | None) -> Iterator[tuple[str, str]]:
    """A session is judged by its first timed turn; later ones run for as long as the context allows."""
    context = server.startup.context_tokens
    for task in tasks:
        request = next(request for request in task if request.timed)
        reply_tokens = _reply_tokens(request, cap)
        if len(_text(request).encode()) + reply_tokens < context // 2:  # a token is at least a byte
            continue
        try:
            tokens = len(server.prompt_ids(request))
        except Unservable as reason:
            yield request.id, str(reason)
            continue
        if tokens + reply_tokens > context:
            yield (
                request.id,
                f"{tokens:,} tokens of prompt and {reply_tokens:,} of reply exceed the context of {context:,}",
            )


def _text(request: Request) -> str:
    return json.dumps([request.messages, request.fields.get("tools", "")], ensure_ascii=False)


def _reply_tokens(request: Request, cap: int | None) -> int:
    return min(request.max_tokens, cap or request.max_tokens)
