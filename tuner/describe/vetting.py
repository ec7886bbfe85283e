"""Whether a user's command is one that can be tuned, and what they should know about it."""

from tuner.core.errors import BadInput
from tuner.describe.command import Command
from tuner.describe.dialect import server_facts
from tuner.describe.knobs import DRAFTER, Baseline
from tuner.describe.space import obstacle
from tuner.describe.speculation import chain


def refuse_untunable(command: Command) -> None:
    refused = server_facts().refused
    if flag := command.last(*refused):
        raise BadInput(
            f"{flag.spelling} {refused[flag.name]}.",
            "The tuner measures how fast a server writes text. Remove the flag, or give another server's command.",
        )


def vet_speculation(base: Baseline) -> list[str]:
    """Refuses a type that lacks its drafter. Returns notes."""
    engine, target, drafter = base.engine, base.target_shape, base.drafter_shape
    own = base.config.knobs["speculation"]
    for name in chain(own):
        if target and name in engine.speculation and (why := obstacle("speculation", name, base, target, drafter)):
            raise BadInput(f"The command asks for {name}, but {why}.", "Give the right file, or drop that speculation.")
    is_known = len(base.active(own)) == len(chain(own))
    if not (is_known and base.command.last(DRAFTER)) or any(one.drafter for one in base.active(own)):
        return []
    usable = [engine.speculation[name].type for name in engine.types_for(drafter)] if drafter else []
    remedy = f" Add --spec-type {usable[0]} to use it." if usable and usable[0] else ""
    return [f"This engine loads your drafter and never uses it, so the baseline runs without it.{remedy}"]
