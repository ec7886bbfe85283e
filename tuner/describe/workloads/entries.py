"""One record of a log: the requests in it, when they came, how long they took and what was answered."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tuner.core.records import Request
from tuner.describe.workloads.anthropic_api import from_anthropic, is_anthropic
from tuner.describe.workloads.logged_replies import reply_text
from tuner.describe.workloads.request_body import PROMPT_KEYS, Unconvertible, body_of, left_out, parse_request
from tuner.describe.workloads.responses_api import from_responses, is_responses
from tuner.describe.workloads.saved_chats import from_open_webui, from_turns, open_webui_chat

ENVELOPE_KEYS = ("body", "request", "request_body", "payload", "kwargs", "input")  # where loggers put the request
ENDPOINT_KEYS = ("url", "path", "endpoint")
LOG_KEYS = {*ENDPOINT_KEYS, "method", "response", "status", "status_code", "level"}
START_KEYS = ("arrival_s", "start_time", "startTime", "started_at", "timestamp", "time", "ts", "created_at")
END_KEYS = ("end_time", "endTime", "ended_at")
DURATIONS = {"duration_s": 1, "latency_s": 1, "duration_ms": 1000, "latency_ms": 1000, "elapsed_ms": 1000}

CHAT_ENDPOINT = re.compile(r"/(chat/completions|messages|responses)/?(\?|$)")
# These take a chat request or an `input` too, and write nothing.
_IDLE_ENDPOINT = re.compile(r"/(count_tokens|input_tokens|apply-template|embeddings?|moderations|speech)/?(\?|$)")
_FIGURE = re.compile(r"\d{1,12}(\.\d+)?")  # some loggers write their numbers as text
_MOMENT = TypeAdapter(datetime)  # ISO 8601, or seconds or milliseconds since 1970


@dataclass(frozen=True)
class Entry:
    place: str
    request: Request | None
    duration_s: float | None = None
    remark: str = ""  # why there is no request, or what it lacks


def entries(place: str, record: Any) -> Iterator[Entry]:
    """Raises ValueError with what is wrong."""
    try:
        for one in _records(record):
            yield _entry(place, one)
    except Unconvertible as error:
        yield Entry(place, None, remark=f"Entries skipped because {error}")
    except KeyError as error:
        raise ValueError(f"a part of it lacks {error}") from error
    except (IndexError, TypeError, AttributeError) as error:
        raise ValueError("a part of it has the wrong type for its API") from error
    except RecursionError as error:
        raise ValueError("this is nested too deeply") from error


def holds_request(record: Any) -> bool:
    return bool(_layers(record)) or (isinstance(record, dict) and open_webui_chat(record) is not None)


def line_of(request: Request, duration_s: float | None = None) -> dict[str, Any]:
    """A record that reads back as this request."""
    logged = {"arrival_s": request.arrival_s, "duration_s": duration_s, "reply": request.reply or None}
    return body_of(request) | {key: value for key, value in logged.items() if value is not None}


def _records(record: Any) -> Iterator[Any]:
    if isinstance(record, dict) and (chat := open_webui_chat(record)):
        yield from from_open_webui(chat)
    elif isinstance(record, dict) and isinstance(record.get("turns"), list) and not _has_prompt(record):
        yield from from_turns(record)
    else:
        yield record


def _entry(place: str, record: Any) -> Entry:
    layers = _layers(record)
    if not layers and not (isinstance(record, dict) and LOG_KEYS & record.keys()):  # a log also holds health checks
        raise ValueError("this has neither 'messages' nor 'prompt', nor 'input' with 'instructions', nor 'turns'")
    facts = {key: value for layer in reversed(layers) for key, value in layer.items() if value is not None}
    endpoint = _endpoint(facts)
    body = _as_chat(layers[-1], endpoint) if layers and not _IDLE_ENDPOINT.search(endpoint) else None
    request = parse_request(body) if body else None
    if not body or not request:
        return Entry(place, None, remark="Entries skipped because they hold no prompt")
    start, end = _moment(facts, START_KEYS), _moment(facts, END_KEYS)
    spans = [float(facts[key]) / unit for key, unit in DURATIONS.items() if _FIGURE.fullmatch(str(facts.get(key)))]
    spans += [] if start is None or end is None else [end - start]
    duration_s = next((round(span, 3) for span in spans if span >= 0), None)
    request = replace(request, arrival_s=start, reply=_reply(facts) or request.reply)
    dropped = left_out(body)
    return Entry(place, request, duration_s, dropped and f"Requests that are measured without their {dropped}")


def _layers(record: Any, endpoint: str = "") -> list[dict[str, Any]]:
    """From the record down to the request that a batch file or a logger wrapped; empty where there is none."""
    if isinstance(record, str) and record.lstrip().startswith("{"):
        try:
            record = json.loads(record)
        except ValueError:
            return []
    if not isinstance(record, dict):
        return []
    endpoint = endpoint or _endpoint(record)
    if _has_prompt(record):
        return [record]
    for key in ENVELOPE_KEYS:
        if inner := _layers(record.get(key), endpoint):
            return [record, *inner]
    return [record] if is_responses(record) or ("/responses" in endpoint and "input" in record) else []


def _has_prompt(record: dict[str, Any]) -> bool:
    return any(record.get(key) is not None for key in PROMPT_KEYS)


def _endpoint(record: dict[str, Any]) -> str:
    return next((record[key] for key in ENDPOINT_KEYS if isinstance(record.get(key), str)), "")


def _as_chat(body: dict[str, Any], endpoint: str) -> dict[str, Any]:
    if "messages" in body and ("/messages" in endpoint or is_anthropic(body)):
        body = from_anthropic(body)
    elif not _has_prompt(body):
        body = from_responses(body)
    match body.get("messages"):
        # In a data set the assistant's last message is the answer. Sent to an endpoint, it is an opening to go on from.
        case [*_, {"role": "assistant", **last}] if CHAT_ENDPOINT.search(endpoint) and not last.get("tool_calls"):
            return {"continue_final_message": True, "add_generation_prompt": False} | body
    return body


def _reply(facts: dict[str, Any]) -> str:
    if any(str(facts.get(key)).startswith(("4", "5")) for key in ("status", "status_code")):
        return ""
    given = facts.get("reply")
    text = given if isinstance(given, str) else reply_text(facts.get("response", facts.get("response_body")))
    return text.encode(errors="replace").decode()  # a logger may have cut a surrogate pair in two


def _moment(facts: dict[str, Any], keys: tuple[str, ...]) -> float | None:
    try:
        moment = _MOMENT.validate_python(next((facts[key] for key in keys if key in facts), None))
    except ValidationError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
