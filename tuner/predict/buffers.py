"""The buffers that llama-server allocates for a model, as arithmetic on its shape."""

import math
import operator
from dataclasses import dataclass, replace

from tuner.describe.shape import ModelShape
from tuner.predict.demand import Demand

CONTEXT_STEP = 256
PIPELINE_COPIES = 4  # of a graph's inputs, on each device, where the layers are divided and none is on the host
_MIB = 2**20


@dataclass(frozen=True)
class Split:
    gpu_mib: float
    host_mib: float

    @property
    def total_mib(self) -> float:
        return self.gpu_mib + self.host_mib


def _padded(tokens: float) -> int:
    return int(-(-tokens // CONTEXT_STEP) * CONTEXT_STEP)


def streams(demand: Demand) -> int:
    return 1 if demand.kv_unified else demand.slots


def stream_cells(demand: Demand) -> int:
    """The cells that one request can attend to."""
    return _padded(_padded(demand.context_tokens) // streams(demand))


def first_gpu_layer(shape: ModelShape, demand: Demand) -> int:
    """Offloading counts back from the output, which is a layer of its own, and then the MTP head."""
    top = shape.layers + shape.mtp_layers + 1
    if not demand.on_gpu:
        return top
    return 0 if demand.gpu_layers is None else max(top - demand.gpu_layers, 0)


def held_shares(shape: ModelShape, demand: Demand) -> list[float]:
    """How much of each layer, of the MTP head and last of the output is on the device that is asked about."""
    top, first = shape.layers + shape.mtp_layers + 1, first_gpu_layer(shape, demand)
    layers = top - first
    if demand.device is None or demand.splits_tensors:
        return [0.0] * first + [dict(demand.shares).get(demand.device, 0) if demand.device else 1] * layers
    held, start, share_so_far = [0.0] * top, first, 0.0
    for name, share in demand.shares:
        share_so_far += share
        end = first + math.ceil(round(share_so_far * layers, 6))
        held[start:end] = [float(name == demand.device)] * (end - start)
        start = end
    return held


def _by_layer(shape: ModelShape, demand: Demand, layer_mib: list[float]) -> Split:
    on_device = sum(map(operator.mul, layer_mib, held_shares(shape, demand)))
    return Split(on_device, sum(layer_mib[: first_gpu_layer(shape, demand)]))


def weights(shape: ModelShape, demand: Demand) -> Split:
    held = held_shares(shape, demand)
    gpu_mib = _by_layer(shape, demand, shape.per_layer(shape.layer_mib)).gpu_mib
    gpu_mib -= experts_on_host(shape, demand).gpu_mib
    gpu_mib -= _by_layer(shape, demand, shape.per_layer(shape.ffn_mib)[: demand.cpu_ffn_layers]).gpu_mib
    head_mib = shape.mtp_mib if demand.loads_head else 0
    gpu_mib += head_mib * held[shape.layers] + shape.output_mib * held[-1]
    tied_mib = shape.tied_output_mib * bool(held[-1])  # a tensor split leaves it whole on each device
    return Split(gpu_mib + tied_mib, shape.weights_mib - shape.mtp_mib + head_mib - gpu_mib)


def experts_on_host(shape: ModelShape, demand: Demand) -> Split:
    """Divided as their layers are."""
    return _by_layer(shape, demand, shape.per_layer(shape.experts_mib)[: demand.cpu_expert_layers])


def expert_cache_mib(shape: ModelShape, demand: Demand) -> float:
    """The devices whose layers have experts on the host divide it by their shares."""
    if not demand.expert_cache_mib or not (host_mib := experts_on_host(shape, demand).gpu_mib):
        return 0
    caching = {name: it for name, it in demand.shares if experts_on_host(shape, replace(demand, device=name)).gpu_mib}
    share = caching[demand.device] / sum(caching.values()) if demand.device else 1
    return min(demand.expert_cache_mib * share, host_mib)


def _sliding_cells(shape: ModelShape, demand: Demand) -> int:
    windows = shape.window * (demand.slots if demand.kv_unified else 1)
    return stream_cells(demand) if demand.swa_full else _padded(min(stream_cells(demand), windows + demand.ubatch))


def kv_cache(shape: ModelShape, demand: Demand) -> Split:
    full, sliding = stream_cells(demand), _sliding_cells(shape, demand)
    layers = zip(*map(shape.per_layer, (shape.key_width, shape.value_width, shape.sliding)), strict=True)
    sizes = [_cells_mib(demand, sliding if slides else full, keys, values) for keys, values, slides in layers]
    return _by_layer(shape, demand, sizes)


def head_kv_cache_mib(target: ModelShape, heads: int, demand: Demand) -> float:
    """An MTP head is one more full-attention layer of its target."""
    return heads * _cells_mib(demand, stream_cells(demand), max(target.key_width), max(target.value_width))


def hidden_states_mib(target: ModelShape, drafter: ModelShape, rows: int) -> float:
    return 4 * rows * target.width * drafter.target_layers / _MIB


def _cells_mib(demand: Demand, cells: int, keys: int, values: int) -> float:
    return cells * streams(demand) * (keys * demand.k_bits + values * demand.v_bits) / 8 / _MIB


def recurrent_state(shape: ModelShape, demand: Demand, copies: int = 1) -> Split:
    return _by_layer(shape, demand, [mib * demand.slots * copies for mib in shape.per_layer(shape.state_mib)])


def checkpoint_mib(shape: ModelShape, demand: Demand) -> float:
    """What the server copies to the host to wind one slot back: its recurrent state and its sliding windows."""
    cells = 0 if demand.swa_full else _sliding_cells(shape, demand)
    cells = min(cells, shape.window) if demand.saves_window_alone else cells
    layers = zip(*map(shape.per_layer, (shape.key_width, shape.value_width, shape.sliding)), strict=True)
    windows_mib = sum(_cells_mib(demand, cells, keys, values) for keys, values, slides in layers if slides)
    return sum(shape.per_layer(shape.state_mib)) + windows_mib / streams(demand)


def compute_mib(shape: ModelShape, demand: Demand, logit_copies: int = 1, *, of_head: bool = False) -> float:
    """The graph's tensors share one buffer, so its size is that of the widest moment.

    The multiples of the model's width are what CUDA launches of b9222 logged beyond the large tensors.
    """
    cells = stream_cells(demand)
    tokens = min(demand.ubatch, cells)
    if demand.flash_attention:
        mask_bytes, scores_bytes = 2 * cells, 0 if demand.reserves_attention else 4 * cells  # the mask before its cast
    else:
        mask_bytes, scores_bytes = 4 * cells, 4 * cells * shape.heads
    has_layers, has_attention, has_output = _work_on_device(shape, demand, of_head)
    copies = PIPELINE_COPIES if _is_pipelined(demand) else 1
    mask_bytes, scores_bytes = mask_bytes * copies * has_attention, scores_bytes * has_attention
    inputs = 4 * tokens * shape.width * copies * (copies > 1 and has_layers)
    attention = tokens * (mask_bytes + scores_bytes + 4 * 3 * max(shape.width, shape.heads * shape.head_size))
    if demand.reserves_attention and demand.on_gpu and has_attention:
        attention += _expanded_bytes(shape, demand, cells * streams(demand))
    feed_forward = tokens * (mask_bytes + 4 * 3 * (shape.ffn_width + shape.width))
    logits = logit_copies * min(demand.outputs or tokens, tokens)
    rows = tokens if has_layers else min(demand.outputs or tokens, tokens)  # the output alone is sent no others
    output = 4 * (logits * shape.vocabulary + rows * 2 * shape.width)
    output += tokens * mask_bytes if demand.outputs else 0
    return (max(attention * has_layers, feed_forward * has_layers, output * has_output) + inputs) / _MIB


def _work_on_device(shape: ModelShape, demand: Demand, of_head: bool) -> tuple[bool, bool, bool]:
    """Whether it computes any layer, any attention, and the output."""
    if demand.device is None:
        return True, True, True
    held = held_shares(shape, demand)
    if of_head:
        return bool(held[shape.layers]), bool(held[shape.layers]), bool(held[-1])
    attends = any(share and keys for share, keys in zip(held, shape.per_layer(shape.key_width), strict=False))
    return any(held[: shape.layers]), attends, bool(held[-1])


def _is_pipelined(demand: Demand) -> bool:
    is_whole = demand.gpu_layers is None and not (demand.cpu_expert_layers or demand.cpu_ffn_layers)
    return len(demand.shares) > 1 and is_whole and not demand.splits_tensors


def scratch_mib(shape: ModelShape, demand: Demand, filled_tokens: int) -> float:
    """CUDA's pool, which grows during requests and serves one operation at a time.

    A matrix product quantizes its input to 9 bits.
    """
    expanded_bytes = 0 if demand.reserves_attention else _expanded_bytes(shape, demand, filled_tokens)
    return max(min(demand.ubatch, filled_tokens) * shape.ffn_width * 9 / 8, expanded_bytes) / _MIB


def _expanded_bytes(shape: ModelShape, demand: Demand, cells: int) -> int:
    """CUDA's flash attention over a cache of another size converts one layer of it to f16."""
    layers = zip(*map(shape.per_layer, (shape.key_width, shape.value_width, shape.sliding)), strict=True)
    widths = (keys * (demand.k_bits != 16) + values * (demand.v_bits != 16) for keys, values, s in layers if not s)
    return 2 * cells * max(widths, default=0) if demand.flash_attention else 0
