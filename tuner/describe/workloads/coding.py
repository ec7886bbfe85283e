"""The `coding` workload: fresh code, an edit of given code and an agent's session, in turn."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.core.records import Request, Task
from tuner.describe.workloads.composed_text import Composer
from tuner.describe.workloads.material import in_turn, listed, material, message
from tuner.describe.workloads.tools import tool
from tuner.describe.workloads.workload import CHARACTERS_PER_TOKEN, REPLY_TOKENS

TURN_TOKENS = 128
EDIT_PASSAGES = 3  # functions or types in composed code that is to be edited: about as long as the reply
FILE_CHARACTERS = 9000  # of a file in a session's history: about 250 lines
TEMPLATE_CHARACTERS = 400  # for a chat template's own instructions on calling tools


def coding_task(number: int, session_tokens: int) -> Task:
    index, kind = divmod(number, 3)
    if kind == 2:
        return _session(index, session_tokens)
    name, prompt = ("fresh", _fresh(index)) if kind == 0 else ("edit", _edit(index))
    return (Request(f"coding/{name}-{index}", name, (message("user", prompt),), REPLY_TOKENS),)


def _fresh(index: int) -> str:
    written, parts = material("coding")["fresh"], material("programming")
    if index < len(written):
        return str(written[index])
    form: str = in_turn(parts["forms"], index)
    problem = listed(parts["problems"])[index - len(written)]
    return form.format(problem=problem, language=in_turn(parts["languages"], index))


def _edit(index: int) -> str:
    written, parts = material("coding")["edit"], material("programming")
    if index < len(written):
        ask, language, code = (written[index][key] for key in ("ask", "language", "code"))
    else:
        ask, (rule, language) = in_turn(parts["edits"], index), in_turn(list(parts["fences"].items()), index)
        composer = Composer(f"edit-{index}")
        code = "\n\n".join(composer.passage(rule) for _ in range(EDIT_PASSAGES)) + "\n"
    return f"{ask}\n\n```{language}\n{code}```"


def _script(index: int) -> Mapping[str, str]:
    written, parts = material("agent")["session"], material("programming")
    if index < len(written):
        return dict(written[index])
    project, path, issue, finding, code = parts["bugs"][index - len(written)]
    story = {"project": project, "issue": issue, "finding": finding, "then": in_turn(parts["requests"], index)}
    return story | {"path": f"src/{path}", "code": code + "\n"}


def _session(index: int, session_tokens: int) -> Task:
    """The assistant's turns are scripted, so that every config sees the same prompts whatever it replied."""
    script = _script(index)
    fields = {"tools": [tool(signature) for signature in material("agent")["tools"]]}
    system = message("system", f"You maintain {script['project']}. Explain each finding, then act.")
    issue = message("user", script["issue"])
    # Agents append such reminders to tool results. Without one, a model only calls the next tool: too short to time.
    reminder = f"Reported: {script['issue']}\nExplain step by step how {script['path']} causes this, and how to fix it."
    first_turn = _read(0, "The cause should be in the next file.", script["path"], f"{script['code']}\n{reminder}")
    request = f"{script['then']} Start with the complete code of {script['path']}."
    second_turn = [message("assistant", script["finding"]), message("user", request)]

    room = (session_tokens - TURN_TOKENS) * CHARACTERS_PER_TOKEN
    room -= _characters([fields, system, issue, *first_turn, *second_turn]) + TEMPLATE_CHARACTERS
    loaded = (system, issue, *_history(index, script["path"].rpartition(".")[2], room))
    name = f"coding/agent-{index}-{session_tokens}"
    return (
        Request(f"{name}/0", "agent", loaded, 8, fields, timed=False),
        Request(f"{name}/1", "agent", (*loaded, *first_turn), TURN_TOKENS, fields, continues=True),
        Request(f"{name}/2", "agent", (*loaded, *first_turn, *second_turn), TURN_TOKENS, fields, continues=True),
    )


def _history(index: int, language: str, characters: int) -> list[dict[str, Any]]:
    """The sources, and now and then a document, that the agent read before it came to the right file."""
    composer = Composer(f"agent-{index}")
    messages: list[dict[str, Any]] = []
    while True:
        number = len(messages) // 2 + 1
        suffix = "md" if number % 4 == 0 else language
        path = f"{composer.passage('path')}.{suffix}"
        thought = composer.passage("thought")
        characters -= _characters(_read(number, thought, path, ""))
        text = composer.text(suffix, min(characters, FILE_CHARACTERS)).rpartition("\n")[0]
        if not text:
            return messages
        messages += _read(number, thought, path, text)
        characters -= len(text)


def _read(number: int, thought: str, path: str, text: str) -> list[dict[str, Any]]:
    call_id = f"call{number:05d}"  # Mistral's templates insist on nine letters and digits
    function = {"name": "read_file", "arguments": json.dumps({"path": path})}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        {**message("assistant", thought), "tool_calls": [call]},
        {**message("tool", text), "tool_call_id": call_id},
    ]


def _characters(parts: Sequence[Mapping[str, Any]]) -> int:
    """As JSON, whose keys stand in for the markup that a chat template puts around each message."""
    return len(json.dumps(parts))
