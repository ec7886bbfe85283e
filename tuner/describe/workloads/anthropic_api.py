"""A request to Anthropic's Messages API, as the chat request that llama-server makes of it."""

import json
import re
from typing import Any

from tuner.describe.workloads.request_body import Unconvertible

OWN_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")
TOOL_CHOICES = {"auto": "auto", "any": "required", "tool": "required"}
DEFAULT_THINKING_TOKENS = 10_000  # the server's


def is_anthropic(body: dict[str, Any]) -> bool:
    """By what only that API has. A request with none of it means the same in both."""
    blocks = [block for message in _objects(body.get("messages")) for block in _objects(message.get("content"))]
    return (
        isinstance(body.get("system"), list)
        or bool(body.keys() & {"stop_sequences", "output_config", "anthropic_version"})
        or any("budget_tokens" in thinking for thinking in _objects([body.get("thinking")]))
        or any("input_schema" in tool for tool in _objects(body.get("tools")))
        or any(block.get("type") in OWN_BLOCKS for block in blocks)
    )


def from_anthropic(body: dict[str, Any]) -> dict[str, Any]:
    chat = body | {
        "system": _system(body.get("system") or ""),
        "messages": [converted for message in body["messages"] for converted in _messages(message)],
        "tools": [_tool(tool) for tool in body.get("tools") or ()],
    }
    if isinstance(choice := body.get("tool_choice"), dict):
        chat["tool_choice"] = TOOL_CHOICES.get(choice["type"])
    if "stop_sequences" in body:
        chat["stop"] = body["stop_sequences"]
    if (thinking := body.get("thinking")) and thinking["type"] == "enabled":
        chat["thinking_budget_tokens"] = thinking.get("budget_tokens", DEFAULT_THINKING_TOKENS)
    if effort := (body.get("output_config") or {}).get("effort"):
        chat["reasoning_effort"] = effort
    return chat | dict(body.get("extra_params") or {})


def _system(system: str | list[dict[str, Any]]) -> str:
    """The server blanks a stamp that Claude Code changes with every request, which would defeat the prompt cache."""
    texts = [system] if isinstance(system, str) else [block["text"] for block in system]
    return "".join(re.sub(r"(?s)^(x-anthropic-billing-header:.*?cch=).{5};", r"\1fffff;", text) for text in texts)


def _messages(message: dict[str, Any]) -> list[dict[str, Any]]:
    """The message, then one for each tool result in it."""
    if not isinstance(message.get("content"), list):
        return [message]
    parts, calls, results, reasoning = [], [], [], ""
    for block in message["content"]:
        if block["type"] == "thinking":
            reasoning += block["thinking"]
        elif block["type"] == "tool_use":
            arguments = json.dumps(block.get("input", {}), ensure_ascii=False, separators=(",", ":"))
            function = {"name": block["name"], "arguments": arguments}
            calls.append({"id": block["id"], "type": "function", "function": function})
        elif block["type"] == "tool_result":
            results.append({"role": "tool", "tool_call_id": block["tool_use_id"], "content": _result(block)})
        elif block["type"] != "redacted_thinking":  # encrypted, so no other model is shown it
            parts.append(_part(block))
    own = {"content": parts or None, "tool_calls": calls or None, "reasoning_content": reasoning or None}
    return [{"role": message["role"], **own}, *results] if any(own.values()) else results


def _result(block: dict[str, Any]) -> str | list[dict[str, Any]]:
    content = block.get("content") or ""
    if isinstance(content, str):
        return content
    parts = [_part(inner) for inner in content]
    return "".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts


def _part(block: dict[str, Any]) -> dict[str, Any]:
    match block:
        case {"type": "text"}:
            return block
        case {"type": "image", "source": {"type": "base64", "data": data} as source}:
            url = f"data:{source.get('media_type', 'image/jpeg')};base64,{data}"
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "image", "source": {"type": "url", "url": url}}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "tool_reference", "tool_name": name}:
            return {"type": "tool_reference", "name": name}
    raise Unconvertible(f"the server cannot read this block of type '{block['type']}'")


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    function = {
        "name": tool["name"],
        "description": tool.get("description", ""),
        "parameters": tool.get("input_schema", {}),
    }
    return {"type": "function", "function": function, "defer_loading": tool.get("defer_loading")}


def _objects(items: object) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
