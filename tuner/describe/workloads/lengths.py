"""How long a workload's prompts and replies are."""

import json
from collections.abc import Iterable
from statistics import median_low

from tuner.core.records import Load, Request, Task
from tuner.describe.workloads.workload import CHARACTERS_PER_TOKEN


def prompt_characters(request: Request) -> int:
    """Of the text, the tool calls and the tool definitions. An image's bytes say nothing of its tokens."""
    structures = [request.fields.get("tools"), *(message.get("tool_calls") for message in request.messages)]
    total = sum(len(json.dumps(structure, ensure_ascii=False)) for structure in structures if structure)
    for message in request.messages:
        content = message["content"]
        total += len(content) if isinstance(content, str) else sum(len(str(part.get("text", ""))) for part in content)
    return total


def length_profile(tasks: Iterable[Task], load: Load | None = None) -> list[str]:
    prompts, replies, sessions, with_tools = [], [], 0, 0
    for task in tasks:
        sessions += len(task) > 1
        for request in task:
            prompts.append(-(-prompt_characters(request) // CHARACTERS_PER_TOKEN))
            replies.append(request.max_tokens)
            with_tools += "tools" in request.fields
    return [
        f"Requests: {len(prompts):,} (with tools: {with_tools:,}; sessions of several turns: {sessions:,})",
        f"Prompt tokens, at {CHARACTERS_PER_TOKEN} characters each: {_spread(prompts)}",
        f"Reply limit in tokens: {_spread(replies)}",
        *([f"Load in the log: {load}"] if load else []),
    ]


def _spread(values: list[int]) -> str:
    ordered = sorted(values)
    high = ordered[-(-len(ordered) * 9 // 10) - 1]
    return f"min {ordered[0]:,}, median {median_low(ordered):,}, 90th percentile {high:,}, max {ordered[-1]:,}"
