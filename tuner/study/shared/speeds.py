"""Another machine's launch in this machine's terms.

Cards of one name differ in power limit, cooling and host. Every worker times the user's own command on the same prompts
and seeds, so the ratio of two such launches is the ratio of the machines. What is stored stays as it was measured.
"""

from dataclasses import replace

from tuner.core.history import Launch
from tuner.core.records import Reply
from tuner.prove.figures import decode_speedup, prefill_speedup


def as_if_here(launch: Launch, baseline_there: Launch, baseline_here: Launch) -> Launch:
    prefill = prefill_speedup(baseline_there, baseline_here) or 1
    decode = decode_speedup(baseline_there, baseline_here) or 1
    samples = tuple(replace(one, reply=_stretched(one.reply, prefill, decode)) for one in launch.samples)
    return replace(launch, samples=samples)


def _stretched(reply: Reply, prefill: float, decode: float) -> Reply:
    return replace(
        reply,
        prompt_ms=reply.prompt_ms * prefill,
        first_token_s=reply.first_token_s * prefill,
        decode_ms=reply.decode_ms * decode,
        wall_s=reply.first_token_s * prefill + (reply.wall_s - reply.first_token_s) * decode,
        chunk_ms=tuple(ms * decode for ms in reply.chunk_ms),
        rounds=tuple(replace(one, ms=one.ms * decode) for one in reply.rounds),
    )
