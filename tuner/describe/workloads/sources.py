"""The conversations in a user's file or folder, and its load."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.files import MAX_FILE_MIB, decode, read_bytes
from tuner.core.records import Load, Request, Task
from tuner.describe.workloads.conversations import Conversations
from tuner.describe.workloads.entries import Entry, entries, holds_request
from tuner.describe.workloads.json_records import FORMAT_REMEDY, json_records
from tuner.describe.workloads.log_load import load_of
from tuner.describe.workloads.repeats import Repeats
from tuner.describe.workloads.saved_chats import MISSING_REPLY
from tuner.describe.workloads.text_files import file_messages, is_prompt_material, visible_files

MAX_TEXT_FILE_MIB = 8  # about two million tokens: a larger file in a folder is data, not a prompt
NO_TEXT = "Files skipped because they hold no prompt"
REPEATED = "Duplicates and near-identical prompts dropped, since a repeat makes speculation look faster than it is"
STAND_IN = "Later turns that follow a placeholder, since the file does not hold the reply before them"


@dataclass(frozen=True)
class TaskPool:
    tasks: Sequence[Task]
    notes: tuple[str, ...] = ()
    load: Load | None = None
    entries: Sequence[Entry] = ()  # the same requests, interleaved as in the file


def read_path(path: Path) -> TaskPool:
    found = _from_zero(list(_in_folder(path) if path.is_dir() else _in_file(path)))
    remarks: dict[str, list[str]] = defaultdict(list)
    kept: list[Entry] = []
    repeats = Repeats()
    for entry in found:
        if entry.remark:
            remarks[entry.remark].append(entry.place)
        if entry.request and not repeats.is_new(entry.request):
            remarks[REPEATED].append(entry.place)
        elif entry.request:
            kept.append(entry)
            if any(message["content"] == MISSING_REPLY for message in entry.request.messages):
                remarks[STAND_IN].append(entry.place)
    notes = tuple(f"{remark}: {len(places)} (the first: {places[0]})." for remark, places in remarks.items())
    if not kept:
        cause = " ".join([f"{path} holds no prompts.", *notes])
        raise BadInput(cause, "Put text files in it." if path.is_dir() else FORMAT_REMEDY)
    requests = [entry.request for entry in kept if entry.request]
    conversations = _conversations(requests)
    tasks = [tuple(replace(requests[at], continues=at != turns[0]) for at in turns) for turns in conversations]
    return TaskPool(tuple(tasks), notes, load_of(found, conversations), kept)


def _from_zero(found: list[Entry]) -> list[Entry]:
    """With arrivals counted from the earliest."""
    arrivals = {at: one.request for at, one in enumerate(found) if one.request and one.request.arrival_s is not None}
    start = min((request.arrival_s or 0 for request in arrivals.values()), default=0)
    for at, request in arrivals.items():
        found[at] = replace(found[at], request=replace(request, arrival_s=round((request.arrival_s or 0) - start, 3)))
    return found


def _conversations(requests: Sequence[Request]) -> list[list[int]]:
    """The positions of each one's turns. Some logs list the newest request first."""
    order = list(range(len(requests)))
    if all(request.arrival_s is not None for request in requests):
        order.sort(key=lambda at: (requests[at].arrival_s, len(requests[at].messages)))
    conversations, turns = Conversations(), defaultdict(list)
    for at in order:
        turns[conversations.number_of(requests[at])].append(at)
    return sorted(turns.values())


def _in_file(path: Path) -> Iterator[Entry]:
    for line, record in json_records(path):
        yield from _parse(f"{path}, line {line}", record)


def _parse(place: str, record: Any) -> Iterator[Entry]:
    try:
        yield from entries(place, record)
    except ValueError as error:
        raise BadInput(f"{place}: {error}.", f"Correct or remove that entry. {FORMAT_REMEDY}") from error


def _in_folder(folder: Path) -> Iterator[Entry]:
    total_bytes = 0
    for file in visible_files(folder):
        size = file.stat().st_size
        is_log = file.suffix.lower() in (".jsonl", ".ndjson")
        if size > MAX_TEXT_FILE_MIB * 2**20 and not is_log:
            yield Entry(str(file), None, remark=NO_TEXT)
            continue
        total_bytes += size
        if total_bytes > MAX_FILE_MIB * 2**20:
            raise BadInput(f"{folder} holds more than {MAX_FILE_MIB} MiB.", "Give a smaller folder.")
        if is_log or _holds_requests(file):
            yield from _in_file(file)
        else:
            yield from _text_file(file, file.relative_to(folder))


def _holds_requests(file: Path) -> bool:
    """Tells a saved request from a project's package.json."""
    try:
        return file.suffix.lower() == ".json" and any(holds_request(record) for _, record in json_records(file))
    except (BadInput, RecursionError):
        return False


def _text_file(file: Path, name: Path) -> Iterator[Entry]:
    data = read_bytes(file)
    try:
        text, _ = decode(data, file)
    except BadInput:  # an image or an archive among the sources
        return iter([Entry(f"{file}, which is not UTF-8 text", None, remark=NO_TEXT)])
    if not is_prompt_material(text):
        return iter([Entry(str(file), None, remark=NO_TEXT)])
    return _parse(str(file), {"messages": file_messages(name, text)})
