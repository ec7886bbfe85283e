"""A workload by its name or its file."""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

from tuner.core.errors import BadInput, suggest
from tuner.core.paths import at_home
from tuner.core.records import Task
from tuner.describe.workloads.chat import chat_task
from tuner.describe.workloads.coding import coding_task
from tuner.describe.workloads.lengths import prompt_characters
from tuner.describe.workloads.long_context import long_context_task
from tuner.describe.workloads.material import warmup
from tuner.describe.workloads.sources import TaskPool, read_path
from tuner.describe.workloads.structured import json_task
from tuner.describe.workloads.workload import LazyTasks, Workload

BUILT_IN = {
    "coding": "Fresh code, edits of given code, and an agent's session with tool calls",
    "chat": "Questions, advice and writing in several languages; a third are conversations",
    "json": "Tool calls, and replies held to a JSON schema",
    "long-context": "Questions on code bases and documents of 20K tokens and more",
}
VERSION = 1  # raise it when a built-in prompt changes, so that stored results are not compared with new ones
# The tasks of each set by number, in the stretches in which they were added. Stored studies and nightly histories know
# a task by its place in its set, so a set only ever grows at its end.
SETS = {
    "coding": ([range(18), range(90, 201)], [range(18, 90), range(201, 387)]),
    "chat": ([range(18), range(66, 177)], [range(18, 66), range(177, 387)]),
    "json": ([range(18), range(66, 176)], [range(18, 66), range(176, 384)]),
    "long-context": ([range(18)], [range(18, 66)]),
}
SESSION_TOKENS = 8192


def load_workload(reference: str, *, session_tokens: int = SESSION_TOKENS) -> Workload:
    """From a built-in's name or a path. `session_tokens` is the size at which an agent's session ends."""
    if reference not in BUILT_IN:
        return _from_user(_path(reference))
    make, mix = _built_in(reference, session_tokens)
    search, confirm = (LazyTasks(make, tuple(chain(*stretches))) for stretches in SETS[reference])
    digest = _digest(f"{reference} {VERSION}")
    return Workload(reference, digest, warmup(), search, confirm, mix, nightly_tasks=len(SETS[reference][1][0]))


def read_traffic(reference: str) -> TaskPool:
    """Every task before the split into sets."""
    if reference not in BUILT_IN:
        return read_path(_path(reference))
    count = sum(map(len, chain(*SETS[reference])))
    return TaskPool(LazyTasks(_built_in(reference, SESSION_TOKENS)[0], range(count)))


def _built_in(name: str, session_tokens: int) -> tuple[Callable[[int], Task], int]:
    """What makes a task from its number, and the mix."""
    makers: dict[str, tuple[Callable[[int], Task], int]] = {
        "coding": (partial(coding_task, session_tokens=session_tokens), 3),
        "chat": (chat_task, 3),
        "json": (json_task, 2),
        "long-context": (long_context_task, 2),
    }
    return makers[name]


def _path(reference: str) -> Path:
    path = at_home(reference)
    if not os.path.exists(path):  # noqa: PTH110  pathlib raises on an overlong name
        remedy = f"{suggest(reference, BUILT_IN)} Or give the path of a JSON Lines file."
        raise BadInput(f"There is no workload or file '{reference}'.", remedy)
    return path


def _from_user(path: Path) -> Workload:
    source = read_path(path)
    tasks, notes = tuple(source.tasks), source.notes
    digest = _digest(" ".join(map(_identity, tasks)))
    if len(tasks) < 3:
        search = confirm = tasks
        notes += (
            f"With only {len(tasks)} distinct prompt{'s' * (len(tasks) > 1)} or session{'s' * (len(tasks) > 1)}, the "
            "search and confirmation sets overlap, so the gain may not hold on other prompts. Give 12 or more.",
        )
    else:
        # Every third by length, so that both sets have the same profile; then by id, which is a hash, so that the
        # first few tasks of a set are a fair sample of it.
        by_length = sorted(tasks, key=lambda task: (prompt_characters(task[-1]), task[0].id))
        search = tuple(sorted(by_length[1::3], key=lambda task: task[0].id))
        confirm = tuple(sorted(by_length[0::3] + by_length[2::3], key=lambda task: task[0].id))
    return Workload(path.resolve().stem, digest, warmup()[:1], search, confirm, 1, notes, source.load)


def _identity(task: Task) -> str:
    """A turn that does not simply extend the last is marked: as a task of its own, it could be in the other set."""
    return task[0].id + "".join(
        (" " if turn.messages[: len(last.messages)] == last.messages else "+") + turn.id
        for last, turn in pairwise(task)
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
