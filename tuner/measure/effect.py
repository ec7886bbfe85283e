"""Whether a healthy server really runs with the flags that it was given."""

import re
from collections.abc import Mapping

from tuner.core.records import Config, Device, Knobs
from tuner.describe.dialect import server_facts, shared_types
from tuner.describe.engine import kv_pair
from tuner.describe.slots import AUTOMATIC_SLOTS
from tuner.describe.speculation import chain
from tuner.measure.reported import reported_mib

NO_GPU = "The model was loaded on the CPU: this engine found no usable GPU."
NO_EXPERT_CACHE = "The server switched the expert cache off: it caches no experts that the CPU has repacked."
SMALLEST_BATCH = 64  # older builds raise a smaller one to this
# A model that is wholly on one GPU runs in 2 graph splits, and attention on the CPU adds 2 for each layer.
MAX_GRAPH_SPLITS = 10
# NVML sees all of a server's buffers and its CUDA context too, unless the driver put some of them in host memory.
MIN_RESIDENT_SHARE = 0.9


def not_in_effect(
    knobs: Knobs, log: str, *, context_tokens: int, speculating: bool | None, used_mib: Mapping[Device, float]
) -> str:
    """What the server did instead, or nothing. `used_mib` is empty on a CPU. The target logs before its drafter."""
    patterns = server_facts().log
    loaded = log.rpartition(patterns.end_of_fitting)[2]
    instead = (
        (_off_the_gpu(knobs, loaded, used_mib) if used_mib else "")
        or _other_speculation(knobs, loaded, speculating)
        or _overridden(knobs, loaded, context_tokens)
    )
    files = re.findall(patterns.config_file, log) if instead else []
    return f"{instead} The server also read {' and '.join(dict.fromkeys(map(str.strip, files)))}." if files else instead


def always_drafts(config: Config) -> bool:
    """A model drafts in every round, unless it may stop when it is unsure or has lately been wrong."""
    knobs, known = config.knobs, shared_types()
    has_model = "drafter" in config.files or any(
        known[name].drafter for name in chain(knobs["speculation"]) if name in known
    )
    return has_model and "draft_max" in knobs and not (knobs.get("adaptive_depth") or knobs.get("draft_p_min"))


def _other_speculation(knobs: Knobs, log: str, speculating: bool | None) -> str:
    patterns, asked = server_facts().log, chain(knobs["speculation"])
    started = re.findall(patterns.speculation_type, log)
    if not asked:
        named = f" ({', '.join(started)})" if started else ""
        return f"The server speculates{named}, though its command does not ask for it." if speculating else ""
    texts = patterns.speculation_off + ((patterns.other_vocabulary,) if speculating is False else ())
    said = re.search("|".join(texts), log)
    if said or speculating is False:
        return f"Speculation ({knobs['speculation']}) did not start" + (f": {said[0]}." if said else ".")
    if started and len(started) != len(asked):
        return f"The server speculates with {' and '.join(started)}, not with {knobs['speculation']}."
    least, most = int(knobs.get("draft_min", 0)), knobs.get("draft_max")
    if most is not None and least > int(most):
        return f"The drafter never drafts: its shortest draft ({least}) is above its longest ({most}). Lower it."
    return ""


def _off_the_gpu(knobs: Knobs, log: str, used_mib: Mapping[Device, float]) -> str:
    patterns = server_facts().log
    buffers = re.findall(patterns.buffer, log)
    on_device = [place for place, _, _ in buffers if not re.match(patterns.host_device, place)]
    no_gpu = not on_device if buffers else re.search(patterns.no_gpu, log)
    if no_gpu and knobs.get("placement") != "layers:0":
        return NO_GPU
    allocated = reported_mib(log, list(used_mib), compute=False)
    for device, held_mib in used_mib.items():
        if 0 < held_mib < MIN_RESIDENT_SHARE * (mib := allocated[device.name]):
            where = device.name if len(used_mib) > 1 else "the GPU"
            return f"Memory spilled to the host: of {mib:,.0f} MiB of buffers, {held_mib:,.0f} are on {where}."
    if str(knobs.get("placement")).startswith("experts") and re.search(patterns.no_expert_cache, log):
        return NO_EXPERT_CACHE
    if knobs.get("placement") != "gpu":
        return ""
    layers = re.search(patterns.offloaded, log)
    if layers and layers[1] != layers[2]:
        return f"Only {layers[1]} of {layers[2]} layers are on the GPU."
    splits = re.search(patterns.graph_splits, log)
    # Only --no-kv-offload puts the cache of offloaded layers on the host, and attention then follows it there.
    cache_on_host = next((re.match(patterns.host_device, place) for place, kind, _ in buffers if kind == "KV"), None)
    if splits and int(splits[1]) > MAX_GRAPH_SPLITS + 2 * (len(used_mib) - 1) and not cache_on_host:
        return f"Attention fell back to the CPU ({splits[1]} graph splits): no GPU kernel for {knobs['kv_type']}."
    return ""


def _overridden(knobs: Knobs, log: str, context_tokens: int) -> str:
    if context_tokens < int(knobs.get("context", 0)):
        return f"The server shrank the context from {int(knobs['context']):,} to {context_tokens:,} tokens."
    patterns = server_facts().log
    for knob, pattern in (("batch", patterns.batch), ("ubatch", patterns.ubatch)):
        if knob not in knobs or not (used := re.search(pattern, log)):
            continue
        # A batch is always clipped to the context before that is padded, and a ubatch to the batch.
        asked = min(int(knobs[knob]), int(knobs.get("batch", 0)), int(knobs.get("context") or context_tokens))
        if int(used[1]) < asked:
            return f"The server lowered {knob} from {asked} to {used[1]}."
        if int(used[1]) > max(int(knobs[knob]), SMALLEST_BATCH):
            return f"The server raised {knob} from {knobs[knob]} to {used[1]}."
    slots = re.search(patterns.slots, log)
    is_automatic = knobs.get("kv_unified") and knobs.get("parallel") == AUTOMATIC_SLOTS  # one slot, in old builds
    if slots and int(slots[1]) not in (knobs.get("parallel", int(slots[1])), 1 if is_automatic else None):
        return f"The server has {slots[1]} slots, not {knobs['parallel']}."
    if replaced := re.search(patterns.kv_replaced, log):
        return f"The cache is not {knobs['kv_type']}: the server logs '{replaced[0]}'."
    cache = re.search(patterns.kv_types, log)
    if cache and cache.groups() != kv_pair(str(knobs["kv_type"])):
        return f"The cache is {cache[1]}/{cache[2]}, not {knobs['kv_type']}."
    return ""
