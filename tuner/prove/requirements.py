"""What a recommendation may not give up."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.history import Launch
from tuner.describe.engine import Engine


@dataclass(frozen=True)
class Requirements:
    engine: Engine
    context_tokens: int
    kv_type: str
    lossier_types: frozenset[str] = frozenset()  # whose measured loss the user accepts

    def met_by(self, launch: Launch) -> bool:
        return launch.context_tokens >= self.context_tokens and self.precise_enough(str(launch.config.knobs["kv_type"]))

    def precise_enough(self, kv_type: str) -> bool:
        pairs = zip(self.engine.kv_bits(kv_type), self.engine.kv_bits(self.kv_type), strict=True)
        return kv_type in self.lossier_types or all(bits >= own for bits, own in pairs)

    def within_reach(self, launches: Sequence[Launch], least_context: int) -> "Requirements":
        """For a user with no working config: the most that some launch gave, context before precision."""
        enough = [launch for launch in launches if launch.context_tokens >= least_context]
        if not enough or any(map(self.met_by, enough)):
            return self
        context = min(self.context_tokens, max(launch.context_tokens for launch in enough))
        types = [str(launch.config.knobs["kv_type"]) for launch in enough if launch.context_tokens >= context]
        kv_type = self.kv_type if any(map(self.precise_enough, types)) else max(types, key=self.engine.kv_bits)
        return Requirements(self.engine, context, kv_type, self.lossier_types)
