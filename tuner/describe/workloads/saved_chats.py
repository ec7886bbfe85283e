"""Whole conversations, from Open WebUI's export or a benchmark's `turns`, as one record for each question."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from tuner.describe.workloads.material import message
from tuner.describe.workloads.request_body import Unconvertible

MISSING_REPLY = "(The reply is omitted.)"


def from_turns(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """MT-Bench and Spec-Bench hold the user's side, and for some questions a reference answer."""
    references = record.get("reference")
    answers = [text for text in references if isinstance(text, str)] if isinstance(references, list) else []
    messages: list[dict[str, Any]] = []
    for number, turn in enumerate(record["turns"]):
        if not isinstance(turn, str):
            yield record | {"messages": record["turns"]}
            return
        messages.append(message("user", turn))
        yield record | {"messages": list(messages)}
        messages.append(message("assistant", "".join(answers[number : number + 1]) or MISSING_REPLY))


def open_webui_chat(record: dict[str, Any]) -> dict[str, Any] | None:
    match record.get("chat", record):
        case {"history": {"messages": dict()}} as chat:
            return dict(chat)
    return None


def from_open_webui(chat: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The branch that is on screen. Edited questions and regenerated replies are other branches of its tree."""
    nodes = dict(chat["history"]["messages"])
    branch: list[dict[str, Any]] = []
    at = chat["history"].get("currentId") or next(reversed(nodes), None)
    while at in nodes:
        branch.insert(0, nodes.pop(at))
        at = branch[0].get("parentId")
    settings = {"system": chat.get("system")} | (chat.get("params") or {})
    messages: list[dict[str, Any]] = []
    branch.append({})
    for node, following in pairwise(branch):
        messages.append(_as_sent(node))
        if node["role"] == "user":
            reply = _without_reasoning(following["content"]) if following.get("role") == "assistant" else ""
            reply = "" if "<details" in reply else reply
            yield settings | {"messages": list(messages), "reply": reply, "timestamp": node.get("timestamp")}


def _as_sent(node: dict[str, Any]) -> dict[str, Any]:
    text, files = _without_reasoning(node["content"]), node.get("files") or ()
    if '<details type="tool_calls"' in text:
        raise Unconvertible("the export lacks the tools that the rest of this chat called")
    if not all(str(file.get("url")).startswith("data:image/") for file in files):
        raise Unconvertible("the export lacks a file that the rest of this chat was sent with")
    images = [{"type": "image_url", "image_url": {"url": file["url"]}} for file in files]
    return {"role": node["role"], "content": [{"type": "text", "text": text}, *images] if images else text}


def _without_reasoning(text: str) -> str:
    return re.sub(r'(?s)\A\s*<details type="reasoning".*?</details>\s*', "", text)
