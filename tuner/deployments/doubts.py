"""Flags that only running a script would tell."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tuner.core.errors import BadInput
from tuner.deployments.deployment import REFERENCE, Deployment
from tuner.deployments.files import NOT_HERE
from tuner.deployments.secrets import masked
from tuner.deployments.unread import REMEDY
from tuner.describe.dialect import server_facts
from tuner.describe.flags import known_flags

_COMPUTED = re.compile(r"\$\((?![A-Z_\d]+\))|`|%%")  # $(NAME) is Kubernetes' way to write a variable
_MAX_TESTS_SHOWN = 4


def refuse_computed_flags(server: Deployment) -> Deployment:
    """A computed value leaves a gap that can be shown. Where whole flags are computed, nothing is known."""
    for before, word in zip(("", *server.argv), server.argv, strict=False):
        option, reference = known_flags().find(before), REFERENCE.fullmatch(word)
        is_value = option.arity if option else before.startswith("-")
        if reference and _COMPUTED.match(reference[1]) and not is_value:
            raise BadInput(
                f"The server gets flags from {masked(reference[1])}, which only running the script would tell.",
                "Write the flags in its place, or give the command that it ends in with --command.",
            )
    return server


def with_doubts(
    servers: Sequence[Deployment], otherwise: Sequence[Deployment], tests: Sequence[str]
) -> list[Deployment]:
    """Marks the flags that would be different if the tests came out the other way."""
    if len(servers) != len(otherwise):
        return list(servers or otherwise)
    shown = "; ".join(list(dict.fromkeys(tests))[-_MAX_TESTS_SHOWN:])
    shown = masked(re.sub(r"\[ -true (.*?) \]", r"\1", shown))  # as PowerShell's users wrote it
    marked = []
    for server, other in zip(servers, otherwise, strict=True):
        flags, others = ({}, {}) if server == other else (server.settled().flags, other.settled().flags)
        names = [name for name in flags | others if flags.get(name) != others.get(name)]
        names = [name for name in names if name not in server_facts().launch_only | server_facts().secret]
        notes = [f"{name} depends on a test that only running the script would make: {shown}." for name in names]
        # As under `[ -f .env ] && . .env`, a file that only one reading misses may be missing.
        optional = [why for why in server.undecided if why.endswith(NOT_HERE) and why not in other.undecided]
        undecided = (why for why in (*server.undecided, *notes) if why not in optional)
        marked.append(replace(server, undecided=tuple(undecided), notes=(*server.notes, *optional)))
    return marked


def decided(server: Deployment) -> Deployment:
    """For a baseline, which must not be a guess."""
    if server.undecided:
        raise BadInput(server.undecided[0], REMEDY)
    return server
