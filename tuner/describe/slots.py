"""The server's slots and the KV cache that they divide or share."""

from dataclasses import dataclass

from tuner.describe.command import Command
from tuner.describe.engine import Engine

AUTOMATIC_SLOTS = 4
PER_SLOT = "--kv-unified-per-slot"


@dataclass(frozen=True)
class Slots:
    count: int
    unified: bool
    pool_tokens: int | None  # of all slots together; None where the server chooses it
    context_tokens: int | None  # what one request can use

    @classmethod
    def read(cls, command: Command) -> "Slots":
        """Without -np there are four that share their cache, whatever else the command says."""
        count = int(command.number("--parallel") or -1)
        switch = command.last("--kv-unified", "--no-kv-unified")
        unified = count < 1 or bool(switch and switch.name == "--kv-unified")
        count = count if count > 0 else AUTOMATIC_SLOTS
        cap = int(command.number(PER_SLOT) or 0)
        pool = int(command.number("--ctx-size") or 0) or cap * count
        context = min(pool // (1 if unified else count), cap or pool)
        return cls(count, unified, pool or None, context or None)

    def resized(self, count: int, unified: bool, context_tokens: int | None, *, can_cap: bool) -> "Slots":
        """With other slots, each is still sure of as much of the cache as one of these is when all are busy.

        A full shared pool fails every request. Where a slot cannot be capped, a larger pool is a larger context too.
        """
        if context_tokens is None:
            return Slots(count, unified, None, None)
        if not unified:
            return Slots(count, unified, context_tokens * count, context_tokens)
        own_context = self.context_tokens or context_tokens
        own_pool = self.pool_tokens or own_context * (1 if self.unified else self.count)
        scaled = context_tokens if can_cap else min(context_tokens, own_context)
        pool = max(context_tokens, own_pool * count * scaled // (self.count * own_context))
        return Slots(count, unified, pool, context_tokens if can_cap else pool)

    def write(self, command: Command, engine: Engine) -> Command:
        now = Slots.read(command)
        if (self.count, self.unified) != (now.count, now.unified):
            command = command.with_flag(engine.flag("--parallel", self.count))
        if self.unified != Slots.read(command).unified:
            command = command.without({"--kv-unified", "--no-kv-unified"})
            command = command.with_flag(engine.flag("--kv-unified")) if self.unified else command
        if self.pool_tokens and self.pool_tokens != Slots.read(command).pool_tokens:
            command = command.with_flag(engine.flag("--ctx-size", self.pool_tokens))
        if self.context_tokens and self.context_tokens != Slots.read(command).context_tokens:
            command = command.with_flag(engine.flag(PER_SLOT, self.context_tokens))
        return command
