"""Requests as clients send them to each of the server's three APIs."""

import json

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
STAMP = "x-anthropic-billing-header: cc_version=2.1; cch={};"
ANTHROPIC = {
    "max_tokens": 8,
    "system": [{"type": "text", "text": STAMP.format("a51b5")}, {"type": "text", "text": "Answer in French."}],
    "stop_sequences": ["END"],
    "tool_choice": {"type": "auto"},
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "metadata": {"user_id": "sk-user"},
    "tools": [{"name": "clock", "description": "Time in a city", "input_schema": SCHEMA}],
    "messages": [
        {"role": "user", "content": "Time in Tromsø?"},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Ask the clock.", "signature": "x"},
                {"type": "tool_use", "id": "t1", "name": "clock", "input": {"city": "Tromsø"}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "t1", "content": [{"type": "text", "text": "09:00"}]},
            ],
        },
    ],
}
RESPONSES = {
    "max_output_tokens": 8,
    "instructions": "Answer in Dutch.",
    "reasoning": {"effort": "low"},
    "tools": [{"type": "function", "name": "clock", "parameters": SCHEMA}, {"type": "web_search"}],
    "input": [
        {"role": "user", "content": "Time in Lima?"},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Ask the clock."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "One moment."}]},
        {"type": "function_call", "call_id": "t1", "name": "clock", "arguments": '{"city":"Lima"}'},
        {"type": "function_call_output", "call_id": "t1", "output": "03:00"},
    ],
}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
