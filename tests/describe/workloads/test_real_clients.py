"""The real server's three APIs: its own conversions beside ours, and the real clients through the proxy."""

import re
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.logs import ANTHROPIC, RESPONSES, assistant, user
from tests.support.serving import call, eventually, is_healthy
from tuner.describe.workloads.request_body import body_of
from tuner.describe.workloads.sources import read_path

pytestmark = pytest.mark.real
KEY = "sk-secret"
# The toy's own template shows neither tools nor reasoning, so a wrong conversion of them would not change its prompt.
TEMPLATE = """\
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}{{ message.content or '' }}
{%- for call in message.tool_calls or [] %}<tool_call>{"name": "{{ call.function.name }}", \
"arguments": {{ call.function.arguments | tojson }}}</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


@pytest.fixture(scope="module")
def server(engine_v1, toys, tmp_path_factory):
    """Its address, and the folder in which it logs each prompt."""
    folder = tmp_path_factory.mktemp("prompts")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["-m", toys / "toy-dense.gguf", "-t", "1", "-c", "2048", "-np", "2", "--port", str(port), "--api-key", KEY]
    with subprocess.Popen([engine_v1, *flags, "--chat-template", TEMPLATE, "--log-prompts-dir", folder]) as process:
        try:
            eventually(lambda: process.poll() is not None or is_healthy(f"http://127.0.0.1:{port}"))
            yield f"http://127.0.0.1:{port}", folder
        finally:
            process.terminate()


@pytest.mark.parametrize(
    ("path", "body", "shown"),
    [
        ("/v1/messages", ANTHROPIC, ["cch=fffff;Answer", "Time in a city", "Ask the clock.", '"Tromsø"', "09:00"]),
        ("/v1/responses", RESPONSES, ["Answer in Dutch.", "properties", "Ask the clock.", '"Lima"', "03:00"]),
        ("/v1/messages", {"max_tokens": 2, "messages": [user("List fruit"), assistant("Apples,")]}, ["Apples,"]),
    ],
)
def test_a_converted_request_gives_the_prompt_that_the_server_makes_of_the_original(server, read, path, body, shown):
    url, folder = server
    assert call(url + path, body, Authorization=f"Bearer {KEY}").status_code == 200
    original = max(folder.iterdir()).read_text(encoding="utf-8")
    ((request,),) = read({"url": path, "body": body}).tasks
    assert call(f"{url}/apply-template", body_of(request), Authorization=f"Bearer {KEY}").json()["prompt"] == original
    assert all(text in original for text in shown)


def test_the_openai_and_anthropic_packages_work_through_the_proxy_and_are_recorded(server, tmp_path):
    import anthropic
    import openai

    output = tmp_path / "traffic.jsonl"
    command = [
        sys.executable,
        "-m",
        "tuner",
        "workload",
        "record",
        "--upstream",
        server[0],
        "--port",
        "0",
        "-o",
        output,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as proxy:
        try:
            url = re.search(r"http://\S+", proxy.stderr.readline())[0]
            gpt = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)
            claude = anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0)
            short = {"model": "toy", "max_tokens": 12}

            stream = gpt.chat.completions.create(messages=[user("Name a river.")], stream=True, **short)
            first = "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)
            with claude.messages.stream(system="Be brief.", messages=[user("Name a tree.")], **short) as events:
                second = events.get_final_text()
            history = [user("Name a river."), assistant(first), user("Another.")]
            third = gpt.chat.completions.create(messages=history, **short).choices[0].message.content
            history = [user("Name a tree."), assistant(second), user("Another.")]
            assert claude.messages.count_tokens(model="toy", messages=history).input_tokens
            fourth = claude.messages.create(system="Be brief.", messages=history, **short).content[0].text
            stream = gpt.responses.create(model="toy", input="Name a bird.", max_output_tokens=12, stream=True)
            fifth = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
            with pytest.raises(openai.AuthenticationError):
                gpt.with_options(api_key="wrong").chat.completions.create(messages=[user("Hello")], **short)
        finally:
            proxy.send_signal(signal.SIGINT)
        assert "traffic.jsonl: 5. Passed on but not recorded: 0." in proxy.stderr.read()
    assert proxy.returncode == 0
    traffic = read_path(output)
    assert [[request.reply for request in task] for task in traffic.tasks] == [
        [first, third],
        [second, fourth],
        [fifth],
    ]
    assert all([first, second, third, fourth, fifth])
    assert traffic.load.concurrency == 1
    assert KEY not in output.read_text()
