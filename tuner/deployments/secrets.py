"""Keys and tokens, kept out of what is shown of a deployment."""

import re
from collections.abc import Mapping

from tuner.deployments.deployment import Deployment
from tuner.describe.command import Command
from tuner.describe.dialect import server_facts
from tuner.describe.flags import Flag, known_flags
from tuner.describe.surroundings import surroundings

MASK = "***"
_NAME = (
    r"(?i:[\w.-]*(?:api[-_]?keys?|[-_](?:key|pass|pwd)|token|secret|"
    r"passw(?:or)?d|passphrase|connect[-_]code|credentials?)|-hft)"
)
_VALUE = r"""(?![$%]|\{\{|["']?--?[A-Za-z])[^\s"']+(?<![,}\]])"""  # a reference to a secret is none itself
_VALUE_KEY = r"""["']?value["']?:"""  # of a Kubernetes variable, after its name
_BETWEEN = rf",?\s+{_VALUE_KEY} +|[ \t]*[=:,](?![ \t]*{_VALUE_KEY})[ \t]*|(?:[ \t]*#.*)?\n[ \t]*- +"
_URL_SECRET = (  # a password, a token in the user's place, or one in the query
    r"(://[^\s/:@]*:(?=[^\s/@]+@)|https?://(?=[^\s/:@]+@)|[?&](?i:[\w-]*(?:token|key|sig|signature))=)"
    r"""[^\s/@&"']+"""
)
_SHORTEST_PRIVATE = 8  # a shorter value, such as 1 or UTC, would hide unrelated text
_BY_LOOK = (
    rf"""((?<![\w.-]){_NAME}["']?(?:{_BETWEEN})["']?){_VALUE}""",
    rf"""((?:--api-key|--hf-token|--connect-code|-hft|Bearer)["']?[\s\\^`]+["']?){_VALUE}""",
    rf"""(\$\{{{_NAME}:?[-=])[^}}\n]+""",
    _URL_SECRET,
    r"(\b)(?:hf_|sk-)[\w-]{16,}",
)


def masked(text: str, *servers: Deployment) -> str:
    """Hides the servers' own secrets wherever they stand, and others by their look. Lines stay where they are."""
    for secret in sorted({secret for server in servers for secret in _secrets(server)}, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
    for pattern in _BY_LOOK:
        text = re.sub(pattern, rf"\1{MASK}", text)
    return text


def masked_value(name: str, value: str) -> str:
    """The value of a flag or a variable."""
    return MASK if value and _is_secret(name) else masked(value)


def engine_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Those that the engine or a GPU runtime reads, and that hold no secret. No other is shown, stored or exported."""
    listed = "|".join(surroundings().variables)
    return {name: it for name, it in env.items() if re.fullmatch(listed, name) and masked_value(name, it) == it}


def shown_variables(env: Mapping[str, str]) -> dict[str, str]:
    return dict.fromkeys(env, MASK) | engine_variables(env)


def flags_with_url_secrets(command: Command) -> list[Flag]:
    return [flag for flag in command.flags if any(re.search(_URL_SECRET, value) for value in flag.values)]


def secret_flags(command: Command) -> set[str]:
    """By name."""
    named = {flag.name for flag in command.flags} & server_facts().secret
    return named | {flag.name for flag in flags_with_url_secrets(command)}


def _is_secret(name: str) -> bool:
    as_flag = "--" + name.removeprefix("LLAMA_ARG_").lower().replace("_", "-")
    return not server_facts().secret.isdisjoint((name, as_flag)) or bool(re.fullmatch(_NAME, name))


def _secrets(server: Deployment) -> list[str]:
    """A variable that only carries a flag's value is as public as that flag."""
    named = [(flag.name, value) for flag in known_flags().split(server.argv) for value in flag.values]
    values = [value for name, value in (*named, *server.env.items()) if _is_secret(name)]
    public, command = engine_variables(server.env), " ".join((*server.program, *server.argv))
    others = [value for name, value in server.env.items() if name not in public and value not in command]
    return [
        *(part for value in values for part in re.split("[,\n]", value) if part.strip()),
        *(line for value in others for line in value.splitlines() if len(line.strip()) >= _SHORTEST_PRIVATE),
    ]
