import shlex

import pytest
from typer.testing import CliRunner

from tuner.cli.main import app
from tuner.deployments import read_command
from tuner.deployments.secrets import masked


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("{HF_TOKEN: abc,def, PORT: 1}", "{HF_TOKEN: ***, PORT: 1}"),
        ("- {name: HF_TOKEN, value: abc}", "- {name: HF_TOKEN, value: ***}"),
        ('{"name": "HF_TOKEN", "value": "abc"}', '{"name": "HF_TOKEN", "value": "***"}'),
        ("{name: HF_TOKEN, value: $(OTHER)}", "{name: HF_TOKEN, value: $(OTHER)}"),
        ("[--api-key, abc]", "[--api-key, ***]"),
    ],
)
def test_masking_leaves_the_punctuation_of_a_flow_collection(text, shown):
    assert masked(text) == shown


PRIVATE = {
    "AWS_ACCESS_KEY_ID": "hunter2-a",
    "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Basic hunter2-b",
    "API_KEY_2": "hunter2-c",
    "DB_PWD": "hunter2",
    "SENTRY_DSN": "https://hunter2-d@errors.test/1",
    "CUDA_LICENSE_KEY": "hunter2-e",
    "MODEL_ENDPOINT": "https://mirror.test/?access_token=hunter2-f",
    "LLAMA_ARG_CONNECT_CODE": "hunter2-g",
    "LLAMA_ARG_PIXIE_TOKEN": "hunter2-h",
}
TUNNEL = """--connect --connect-code hunter2-i --mcp-servers-json '{"mcpServers":{"git":{"env":{"A":"hunter2-j"}}}}'"""
COMMAND = f"env {shlex.join(f'{name}={value}' for name, value in PRIVATE.items())} GGML_FOO=1 llama-server -m a.gguf"
COMMAND += f" {TUNNEL} --mmproj-url https://me:hunter2-k@files.test/p.gguf"
COMMAND += """ --ui-config '{"mcpServers":[{"headers":{"X-Login":"hunter2-l"}}]}'"""


@pytest.mark.parametrize(
    "arguments",
    [
        ("inspect", "start.sh"),
        ("inspect", "start.sh", "--json"),
        ("export", "command", "--flags", COMMAND),
        ("export", "json", "--flags", COMMAND),
        ("init", "--command", COMMAND),
    ],
    ids=lambda arguments: " ".join(arguments[:2]),
)
def test_only_the_variables_that_the_engine_reads_are_shown_or_written(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "start.sh").write_text(COMMAND)
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    shown = done.output + "".join(file.read_text() for file in tmp_path.glob("*.yaml"))
    assert (done.exit_code, "GGML_FOO" in shown, "hunter2" in shown) == (0, True, False), shown


def test_a_files_text_is_shown_without_its_private_variables():
    shown = masked(COMMAND, read_command(COMMAND))
    assert ("hunter2" in shown, "GGML_FOO=1 llama-server -m a.gguf" in shown) == (False, True), shown
