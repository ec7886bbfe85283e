"""What a logged response said, laid out like `Reply.text`: reasoning, content, and each call's name and arguments."""

import json
import re
from typing import Any


def reply_text(response: Any) -> str:
    """From a response of any of the three APIs, whole or as its events. Empty for an error or a broken stream."""
    try:
        return _text(response)
    except (ValueError, LookupError, TypeError, AttributeError):
        return ""


def _text(response: Any) -> str:
    match response:
        case str() if re.match(r"\s*(data:|event:|:)", response):
            lines = re.findall(r"(?m)^data: ?(\{.*)", response)
            return _streamed([json.loads(line) for line in lines])
        case str():
            return _text(json.loads(response)) if response.lstrip().startswith("{") else response
        case list():
            return _streamed(response)
        case {"choices": [choice, *_]}:
            return _chat(choice.get("message") or {"content": choice["text"]})
        case {"content": list(blocks)} | {"output": list(blocks)}:
            return "".join(map(_block, blocks))
        case {"body": body}:
            return _text(body)
    return ""


def _streamed(events: list[dict[str, Any]]) -> str:
    pieces, is_finished = [], False
    for event in events:
        match event:
            case {"type": "response.completed" | "response.incomplete", "response": whole}:
                return _text(whole)
            case {"choices": [choice, *_]} if not choice.get("index"):
                pieces.append(_chat(choice.get("delta") or {}))
                is_finished |= bool(choice.get("finish_reason"))
            case {"type": "content_block_start", "content_block": block}:
                pieces.append(block.get("name", ""))
            case {"type": "content_block_delta", "delta": delta}:
                pieces.append(_block(delta))
            case {"type": "message_stop"}:
                is_finished = True
    return "".join(pieces) if is_finished else ""


def _chat(message: dict[str, Any]) -> str:
    calls = "".join(_block(call.get("function") or {}) for call in message.get("tool_calls") or ())
    return "".join([message.get("reasoning_content") or "", message.get("content") or "", calls])


def _block(block: dict[str, Any]) -> str:
    pieces = [block.get(key) or "" for key in ("thinking", "text", "name", "arguments", "partial_json")]
    if "input" in block:
        pieces.append(json.dumps(block["input"], ensure_ascii=False))
    return "".join([*pieces, *map(_block, block.get("content") or ())])
