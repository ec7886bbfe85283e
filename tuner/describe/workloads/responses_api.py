"""A request to OpenAI's Responses API, as the chat request that llama-server makes of it."""

from typing import Any

from tuner.describe.workloads.request_body import Unconvertible

# An embedding request has a text as its `input` too, but none of these.
OWN_KEYS = {"instructions", "max_output_tokens", "previous_response_id", "reasoning", "tools", "temperature", "stream"}


def is_responses(body: dict[str, Any]) -> bool:
    match body.get("input"):
        case [{"role": _} | {"type": _}, *_]:
            return True
        case str():
            return bool(OWN_KEYS & body.keys())
    return False


def from_responses(body: dict[str, Any]) -> dict[str, Any]:
    if body.get("previous_response_id") or body.get("conversation"):
        raise Unconvertible("its history is stored at the provider (previous_response_id or conversation)")
    messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    for item in [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]:
        _add(item, messages)
    chat = body | {
        "messages": messages,
        "tools": [tool | {"strict": tool.get("strict", True)} for tool in body.get("tools") or ()],
        "max_tokens": body.get("max_output_tokens", body.get("max_tokens")),
        "reasoning_effort": (body.get("reasoning") or {}).get("effort", body.get("reasoning_effort")),
    }
    match (body.get("text") or {}).get("format"):
        case {"type": "json_schema", **schema}:
            chat["response_format"] = {"type": "json_schema", "json_schema": schema}
        case dict(shape):
            chat["response_format"] = shape
    return chat | dict(body.get("extra_params") or {})


def _add(item: dict[str, Any], messages: list[dict[str, Any]]) -> None:
    """The reasoning, the text and the calls of one reply are items of their own, and make one message."""

    def reply() -> dict[str, Any]:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant"})
        return messages[-1]

    kind = item.get("type", "message")
    if kind == "message" and ("tool_calls" in item or "tool_call_id" in item):  # tracing tools log chats as `input`
        messages.append(dict(item))
    elif kind == "message" and item["role"] == "assistant":
        reply().setdefault("content", []).extend(_parts(item["content"]))
    elif kind == "message":
        messages.append({"role": item["role"], "content": _parts(item["content"])})
    elif kind == "function_call":
        function = {"name": item["name"], "arguments": item["arguments"]}
        reply().setdefault("tool_calls", []).append({"id": item["call_id"], "type": "function", "function": function})
    elif kind == "function_call_output":
        output = item["output"] if isinstance(item["output"], str) else _parts(item["output"])
        messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": output})
    elif kind != "reasoning":
        raise Unconvertible(f"the server cannot read an item of type '{kind}'")
    elif item.get("content"):  # without it the reasoning is encrypted, and no other model is shown it
        reply()["reasoning_content"] = item["content"][0]["text"]


def _parts(content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else [_part(part) for part in content]


def _part(part: dict[str, Any]) -> dict[str, Any]:
    match part:
        case {"type": "input_text" | "output_text" | "text", "text": text}:
            return {"type": "text", "text": text}
        case {"type": "input_image", "image_url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url}}
    raise Unconvertible(f"the server cannot read this part of type '{part['type']}'")
