"""One record of a user's file as a chat request. Only listed keys are kept, so no header or key can come along."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError

from tuner.core.records import Request
from tuner.describe.workloads.logged_replies import reply_text
from tuner.describe.workloads.workload import REPLY_TOKENS

ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bard": "assistant",
    "bing": "assistant",
    "model": "assistant",
    "function_call": "assistant",
    "observation": "tool",
    "function": "tool",
    "ipython": "tool",
}
PROMPT_KEYS = ("messages", "conversations", "conversation", "prompt")
PART_TYPES = ("text", "image_url", "input_audio", "input_video", "video_url", "tool_reference")


class Unconvertible(Exception):
    """A well-formed entry that no request to the server can stand for. It says why."""


class Message(BaseModel):
    role: Annotated[
        Literal["system", "developer", "user", "assistant", "tool"],
        BeforeValidator(lambda role: ROLES.get(name := str(role).strip().lower(), name)),
        Field(validation_alias=AliasChoices("role", "from")),
    ]
    content: str | list[dict[str, Any]] = Field("", validation_alias=AliasChoices("content", "value"))
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None


class Body(BaseModel):
    """What shapes a reply, under llama-server's names."""

    messages: list[Annotated[Message, BeforeValidator(lambda message: _without_nulls(message))]] = Field(
        validation_alias=AliasChoices(*PROMPT_KEYS)
    )
    max_tokens: int = Field(
        -1, ge=-1, validation_alias=AliasChoices("max_tokens", "max_completion_tokens", "n_predict")
    )
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    response_format: dict[str, Any] | None = None
    json_schema: dict[str, Any] | None = None
    grammar: str | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    reasoning_effort: str | None = None
    reasoning_format: str | None = None
    thinking_budget_tokens: int | None = None
    stop: str | list[str] | None = None
    seed: int | None = None
    samplers: str | list[str] | None = None
    logit_bias: dict[str, Any] | list[Any] | None = None
    temperature: float | None = None
    dynatemp_range: float | None = None
    dynatemp_exponent: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    top_n_sigma: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    dry_multiplier: float | None = None
    dry_base: float | None = None
    dry_allowed_length: int | None = None
    dry_penalty_last_n: int | None = None
    dry_sequence_breakers: list[str] | None = None
    xtc_probability: float | None = None
    xtc_threshold: float | None = None
    mirostat: int | None = None
    mirostat_tau: float | None = None
    mirostat_eta: float | None = None


class Switches(BaseModel):
    """More of the same, each kept only where it is not what the server does anyway."""

    reasoning_budget_tokens: int | None = None
    reasoning_budget_message: str | None = None
    lora: list[dict[str, Any]] = []
    ignore_eos: bool = False
    logprobs: bool | int = False
    top_logprobs: int = 0
    n_probs: int = 0
    post_sampling_probs: bool = False
    backend_sampling: bool | None = None
    min_keep: int = 0
    adaptive_target: float | None = None
    adaptive_decay: float | None = None
    n_indent: int = 0
    n_keep: int = 0
    n_discard: int = 0
    n_cache_reuse: int | None = None
    continue_final_message: bool | str = False
    add_generation_prompt: bool = True


def left_out(body: Mapping[str, Any]) -> str:
    """The fields that change the server's work, and that a measurement has to set itself. Each has a neutral value."""
    neutral = {"n": 1, "n_cmpl": 1, "id_slot": -1, "cache_prompt": True, "t_max_predict_ms": -1}
    names = [name for name, value in neutral.items() if body.get(name) not in (None, value)]
    return ", ".join(f"'{name}'" for name in names + [name for name in body if name.startswith("speculative")])


def parse_request(found: Mapping[str, Any]) -> Request | None:
    """None where nothing is asked. Raises ValueError with what is wrong."""
    given = _without_nulls(found)
    if isinstance(given.get("prompt"), str):
        given["prompt"] = [{"role": "user", "content": given["prompt"]}]
    if isinstance(given.get("tools"), str):  # as ShareGPT files hold them: bare functions, in a string
        given["tools"] = json.loads(given["tools"] or "[]")
    try:
        fields = Body.model_validate(given).model_dump(exclude_none=True)
        fields |= Switches.model_validate(given).model_dump(exclude_defaults=True)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"][:3]))
        raise ValueError(f"{place}: {problem['msg'].replace(' or instance of Message', '')}") from error

    messages, max_tokens = fields.pop("messages"), fields.pop("max_tokens")
    for part in (part for message in messages if isinstance(message["content"], list) for part in message["content"]):
        if part.get("type") not in PART_TYPES:
            raise Unconvertible(f"the server cannot read a part of type '{part.get('type')}'")
    reply = ""
    while messages and messages[-1]["role"] == "assistant" and "continue_final_message" not in fields:
        reply = reply_text({"choices": [{"message": messages.pop()}]})  # the model is to write it
    if not any(_says_something(message) for message in messages if message["role"] != "system"):
        return None
    if isinstance(given.get("system"), str) and given["system"] and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": given["system"]})
    if tools := _functions(fields.pop("tools", [])):
        fields["tools"] = tools
        if fields.pop("logprobs", False):  # with tools, the server streams them only under its own name
            fields["n_probs"] = fields.pop("top_logprobs", 20)
    try:
        text = json.dumps([messages, fields, max_tokens], ensure_ascii=False, allow_nan=False, sort_keys=True).encode()
    except ValueError as error:
        raise ValueError("it holds NaN, Infinity or half of a surrogate pair, which the server refuses") from error
    name = hashlib.sha256(text).hexdigest()[:16]
    limit = max_tokens if max_tokens > 0 else REPLY_TOKENS
    return Request(f"file/{name}", "file", tuple(messages), limit, fields, reply=reply)


def body_of(request: Request) -> dict[str, Any]:
    return {"messages": list(request.messages), "max_tokens": request.max_tokens, **request.fields}


def _says_something(message: Mapping[str, Any]) -> bool:
    content = message["content"]
    return bool(content.strip() if isinstance(content, str) else content)


def _functions(tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The server takes only functions, and a hosted tool's entry can hold its credentials."""
    return [
        {"type": "function", "function": tool.get("function") or {k: v for k, v in tool.items() if k != "type"}}
        | ({"defer_loading": True} if tool.get("defer_loading") else {})
        for tool in tools
        if tool.get("type", "function") == "function"
    ]


def _without_nulls(node: Any) -> Any:
    return {key: value for key, value in node.items() if value is not None} if isinstance(node, dict) else node
