"""Flags that every trial gets from a config.ini which cannot be hidden from the server, such as the system's."""

from collections.abc import Mapping

from tuner.core.records import Failure, Outcome
from tuner.deployments.deployment import ADDS_UP
from tuner.describe.command import Command
from tuner.describe.dialect import server_facts
from tuner.describe.flags import Flag, known_flags


def refuse_imposed(config: Command, imposed: Mapping[Flag, str]) -> None:
    """A config that neither has nor overrides one of them would be measured as what it is not."""
    facts = server_facts()
    trial, harmless = config.without(facts.muted), facts.launch_only | (facts.secret - facts.muted)
    for flag, path in imposed.items():
        if flag.name not in harmless and not _accounts_for(trial, flag):
            raise Failure(
                Outcome.NOT_IN_EFFECT,
                f"{path} sets {flag.name} for every server, and this trial must run without it. "
                "Move that line into your command.",
            )


def _accounts_for(command: Command, flag: Flag) -> bool:
    if flag.name in ADDS_UP:
        given = ",".join(command.all_values(flag.name)).split(",")
        return set(",".join(flag.values).split(",")) <= {*given, "none"}
    option = known_flags().find(flag.name)
    return bool(command.last(flag.name, (option and option.opposite) or flag.name))
