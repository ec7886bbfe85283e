"""The `json` workload: a tool call and a reply held to a schema, in turn."""

from tuner.core.records import Request, Task
from tuner.describe.workloads.material import in_turn, material, message, subjects
from tuner.describe.workloads.tools import object_schema, tool
from tuner.describe.workloads.workload import REPLY_TOKENS


def json_task(number: int) -> Task:
    index, place = divmod(number, 2)
    if place == 0:
        prompt, *signatures = _entry("calls", number)
        tools = {"tools": [tool(signature) for signature in signatures]}
        return (Request(f"json/call-{index}", "tool-call", (message("user", prompt),), REPLY_TOKENS, tools),)
    prompt, fields = _entry("records", number)
    schema = object_schema(fields)
    # The server turns the schema into a grammar and does not show it to the model, so the prompt names the keys.
    asked = message("user", f"{prompt}\n\nJSON keys: {', '.join(schema['properties'])}.")
    shape = {"response_format": {"type": "json_schema", "json_schema": {"name": "record", "schema": schema}}}
    return (Request(f"json/record-{index}", "structured", (asked,), REPLY_TOKENS, shape),)


def _entry(kind: str, number: int) -> list[str]:
    """A prompt, then its tools or its fields: written out, or else composed."""
    written = material("json")[kind]
    if number // 2 < len(written):
        return list(written[number // 2])
    subject, turn, group = subjects()[number - 2 * len(written)]
    form, *rest = in_turn(group[kind], turn)
    return [form.format(subject), *rest]
