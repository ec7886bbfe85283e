"""What a config asks of memory, whichever flags spell it and whichever engine runs it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tuner.core.records import Knobs
from tuner.describe import placement, split
from tuner.describe.command import Command
from tuner.describe.knobs import DRAFTER, Baseline
from tuner.describe.shape import ModelShape
from tuner.describe.slots import Slots
from tuner.describe.speculation import chain
from tuner.predict.speculation import rolls_back

Shares = tuple[tuple[str, float], ...]
"""Devices in the order in which the server fills them, each with its share. Empty where there is only one."""


@dataclass(frozen=True)
class DraftContext:
    """The second context, in which a drafter or an MTP head runs."""

    from_file: bool = True  # else it is the model's own head
    cache: Literal["layers", "head"] | None = "layers"  # as long as the target's; None where it has only a small window
    k_bits: float = 16
    v_bits: float = 16
    ubatch: int | None = None  # None is the target's
    outputs: int | None = None
    logit_copies: int = 1
    hidden_rows: int = 0  # of the target's hidden states, which wait for it on the device
    gpu_layers: int | None = None
    shares: Shares | None = None  # None is the target's


@dataclass(frozen=True)
class Demand:
    context_tokens: int  # as given to -c: slots that are not unified divide it among them
    slots: int = 1
    kv_unified: bool = True
    ubatch: int = 512
    outputs: int | None = None  # tokens whose logits are reserved; None is a whole ubatch
    k_bits: float = 16
    v_bits: float = 16
    flash_attention: bool = True
    reserves_attention: bool = False  # all that attention needs is in the compute buffer from the start
    speculation: frozenset[str] = frozenset()
    spare_states: int = 0  # recurrent states for each slot, beside its own
    draft: DraftContext | None = None
    loads_head: bool = True
    gpu_layers: int | None = None  # None is all of them
    cpu_expert_layers: int = 0  # the first so many layers keep their experts on the host
    cpu_ffn_layers: int = 0  # and these their dense feed-forward weights
    expert_cache_mib: float = 0
    swa_full: bool = False
    saves_window_alone: bool = False  # in a checkpoint, and not all that the sliding layers have cached
    projector_mib: float = 0
    on_gpu: bool = True
    shares: Shares = ()
    splits_tensors: bool = False  # each device has its share of every layer, and not of the layers
    will_be_balanced: bool = False  # so that only the sum over its devices has to fit
    room: Shares = ()  # every device of the study, with its part of the memory on offer
    device: str | None = None  # the one of them that is asked about; None is all together
    unmetered: frozenset[str | None] = frozenset()  # of these only the buffers count, as the engine reports no more


def demand_of(
    baseline: Baseline,
    command: Command,
    knobs: Knobs,
    target: ModelShape,
    *,
    context_tokens: int | None = None,
    projector_mib: float = 0,
    room: Mapping[str, float] = {},
) -> Demand:
    """`context_tokens` is what a request could use in a launch, for a command that leaves that to the server."""
    engine, dialect, slots = baseline.engine, baseline.engine.dialect, Slots.read(command)
    kind, layers = placement.parse(knobs.get("placement", "gpu"))
    k_bits, v_bits = engine.kv_bits(str(knobs["kv_type"]))
    context = int(knobs.get("context") or context_tokens or target.trained_context)
    names, batch = chain(knobs["speculation"]), int(knobs.get("batch", 2048))
    terms = {term for one in baseline.active(knobs["speculation"]) for term in one.memory}
    if "rollback_states" in terms and rolls_back(names, engine, target.architecture):
        spare_states = int(knobs.get("draft_max", 0))
    else:
        spare_states = int(bool(names) and dialect.spare_state)
    return Demand(
        context_tokens=slots.pool_tokens or context * (1 if slots.unified else slots.count),
        slots=slots.count,
        kv_unified=slots.unified,
        ubatch=min(int(knobs.get("ubatch", 512)), batch),
        outputs=slots.count * (1 + baseline.longest_draft(knobs)) if dialect.logits == "drafts" else None,
        k_bits=k_bits,
        v_bits=v_bits,
        flash_attention=not command.is_off("--flash-attn"),
        reserves_attention=dialect.attention_buffers == "reserved",
        speculation=frozenset(names),
        spare_states=spare_states,
        draft=_draft_context(baseline, command, knobs, slots.count, room),
        loads_head=dialect.loads_unused_head or "head_cache" in terms,
        gpu_layers=layers if kind == "layers" else None,
        cpu_expert_layers=layers if kind == "experts" else 0,
        cpu_ffn_layers=layers if kind == "ffn" else 0,
        expert_cache_mib=command.number("--moe-cache-mib") or 0,
        swa_full=bool(command.last("--swa-full")),
        saves_window_alone=dialect.checkpoint_cells == "window",
        projector_mib=0 if command.last("--no-mmproj-offload") else projector_mib,
        on_gpu=not baseline.on_cpu,
        shares=_shares(command, "--device", room),
        splits_tensors=knobs.get("split") in ("tensor", "row"),
        room=tuple(room.items()),
    )


def _shares(command: Command, flag: str, room: Mapping[str, float]) -> Shares:
    """Unless it is told otherwise, the server divides tensors evenly, and layers by free memory."""
    names = split.holders(command, list(room), flag) if room else []
    weights = (split.given_shares(command) + [0] * len(names))[: len(names)]
    if not any(weights):
        weights = [1 if command.value("--split-mode") == "tensor" else room.get(name, 1) for name in names]
    return tuple((name, weight / sum(weights)) for name, weight in zip(names, weights, strict=True))


def _draft_context(
    baseline: Baseline, command: Command, knobs: Knobs, slots: int, room: Mapping[str, float]
) -> DraftContext | None:
    engine, dialect, types = baseline.engine, baseline.engine.dialect, baseline.active(knobs["speculation"])
    terms = {term for one in types for term in one.memory}
    from_file, is_head = "drafter_weights" in terms and bool(command.last(DRAFTER)), "head_cache" in terms
    if not from_file and not is_head:
        return None
    kv_type = "/".join(command.value(f"--spec-draft-type-{half}") or "f16" for half in "kv")
    k_bits, v_bits = engine.kv_bits(
        str(knobs["kv_type"]) if is_head and dialect.head_cache_type == "target" else kv_type
    )
    is_block = any(one.family == "block" for one in types)  # its graph computes the logits of every position
    samples = "sampled_logits" in terms and not command.last("--no-spec-draft-backend-sampling")
    layers = command.value("--spec-draft-ngl") or ""
    return DraftContext(
        from_file=from_file,
        cache="head" if is_head else "layers" if "drafter_cache" in terms else None,
        k_bits=k_bits,
        v_bits=v_bits,
        ubatch=int(command.number("--spec-draft-n-ubatch") or 0) or None,
        outputs=slots if dialect.logits == "drafts" and not is_block else None,
        logit_copies=1 + samples,
        hidden_rows=int(knobs.get("batch", 2048)) if "hidden_states" in terms else 0,
        gpu_layers=int(layers) if from_file and layers.isdigit() else None,
        shares=_shares(command, split.DRAFT_DEVICE, room)
        if from_file and split.named(command, split.DRAFT_DEVICE)
        else None,
    )
