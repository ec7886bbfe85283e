"""The buffers that llama-server allocates for a model, as arithmetic on its shape."""

from dataclasses import dataclass

from tuner.describe.shape import ModelShape
from tuner.predict.demand import Demand

CONTEXT_STEP = 256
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


def _streams(demand: Demand) -> int:
    return 1 if demand.kv_unified else demand.slots


def stream_cells(demand: Demand) -> int:
    """The cells that one request can attend to."""
    return _padded(_padded(demand.context_tokens) // _streams(demand))


def first_gpu_layer(shape: ModelShape, demand: Demand) -> int:
    """Offloading counts back from the output, which is a layer of its own, and then the MTP head."""
    top = shape.layers + shape.mtp_layers + 1
    if not demand.on_gpu:
        return top
    return 0 if demand.gpu_layers is None else max(top - demand.gpu_layers, 0)


def _by_layer(shape: ModelShape, demand: Demand, layer_mib: list[float]) -> Split:
    first = first_gpu_layer(shape, demand)
    return Split(sum(layer_mib[first:]), sum(layer_mib[:first]))


def weights(shape: ModelShape, demand: Demand) -> Split:
    first = first_gpu_layer(shape, demand)
    gpu_mib = sum(shape.per_layer(shape.layer_mib)[first:])
    gpu_mib -= sum(shape.per_layer(shape.experts_mib)[first : demand.cpu_expert_layers])
    gpu_mib -= sum(shape.per_layer(shape.ffn_mib)[first : demand.cpu_ffn_layers])
    head_mib = shape.mtp_mib if demand.loads_head else 0
    loaded_mib = shape.weights_mib - shape.mtp_mib + head_mib
    if first <= shape.layers:
        gpu_mib += head_mib
    if first > shape.layers + shape.mtp_layers:
        return Split(0, loaded_mib)
    gpu_mib += shape.output_mib
    return Split(gpu_mib + shape.tied_output_mib, loaded_mib - gpu_mib)


def kv_cache(shape: ModelShape, demand: Demand) -> Split:
    full = stream_cells(demand)
    windows = shape.window * (demand.slots if demand.kv_unified else 1)
    sliding = full if demand.swa_full else _padded(min(full, windows + demand.ubatch))
    layers = zip(*map(shape.per_layer, (shape.key_width, shape.value_width, shape.sliding)), strict=True)
    sizes = [_cells_mib(demand, sliding if slides else full, keys, values) for keys, values, slides in layers]
    return _by_layer(shape, demand, sizes)


def head_kv_cache_mib(target: ModelShape, heads: int, demand: Demand) -> float:
    """An MTP head is one more full-attention layer of its target."""
    return heads * _cells_mib(demand, stream_cells(demand), max(target.key_width), max(target.value_width))


def hidden_states_mib(target: ModelShape, drafter: ModelShape, rows: int) -> float:
    return 4 * rows * target.width * drafter.target_layers / _MIB


def _cells_mib(demand: Demand, cells: int, keys: int, values: int) -> float:
    return cells * _streams(demand) * (keys * demand.k_bits + values * demand.v_bits) / 8 / _MIB


def recurrent_state(shape: ModelShape, demand: Demand, copies: int = 1) -> Split:
    return _by_layer(shape, demand, [mib * demand.slots * copies for mib in shape.per_layer(shape.state_mib)])


def compute_mib(shape: ModelShape, demand: Demand, logit_copies: int = 1) -> float:
    """The graph's tensors share one buffer, so its size is that of the widest moment.

    The multiples of the model's width are what CUDA launches of b9222 logged beyond the large tensors.
    """
    cells = stream_cells(demand)
    tokens = min(demand.ubatch, cells)
    if demand.flash_attention:
        mask_bytes, scores_bytes = 2 * cells, 0 if demand.reserves_attention else 4 * cells  # the mask before its cast
    else:
        mask_bytes, scores_bytes = 4 * cells, 4 * cells * shape.heads
    attention = tokens * (mask_bytes + scores_bytes + 4 * 3 * max(shape.width, shape.heads * shape.head_size))
    if demand.reserves_attention and demand.on_gpu:
        attention += _expanded_bytes(shape, demand, cells * _streams(demand))
    feed_forward = tokens * (mask_bytes + 4 * 3 * (shape.ffn_width + shape.width))
    logits = logit_copies * min(demand.outputs or tokens, tokens)
    output = 4 * (logits * shape.vocabulary + tokens * 2 * shape.width)
    output += tokens * mask_bytes if demand.outputs else 0
    return max(attention, feed_forward, output) / _MIB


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
