"""A model's shape, from the headers of its GGUF file or shards."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

from tuner.core.errors import BadInput
from tuner.core.text import inert
from tuner.describe.gguf_header import GgufHeader, read_header
from tuner.describe.shape import ModelShape, shortest_pattern

_MIB = 2**20
_MAX_LAYERS = 4096
_MAX_STEMS = 64
# Where a header gives no pattern, llama.cpp makes every n-th layer of these a full one and lets the others slide.
_SLIDING_PERIODS = {"gemma2": 2, "gemma3": 6, "gemma3n": 5, "gpt-oss": 2, "cohere2": 4, "exaone4": 4, "olmo2": 4}


def read_shape(path: str, open_file: Callable[[str], BinaryIO]) -> ModelShape:
    headers = [_header(path, open_file)]
    try:
        headers += [_header(shard, open_file) for shard in _other_shards(path, headers[0].metadata)]
        return _shape(path, headers)
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{path} has a damaged GGUF header: its dimensions make no sense."
        raise BadInput(cause, "Download it again.") from error


def _header(path: str, open_file: Callable[[str], BinaryIO]) -> GgufHeader:
    try:
        with open_file(path) as stream:
            return read_header(path, stream)
    except FileNotFoundError as error:
        raise BadInput(f"The model file {path} does not exist.", "Correct the path, or download the file.") from error
    except OSError as error:
        cause = f"The model file {path} cannot be read: {error.strerror or error}."
        raise BadInput(cause, "Give the path of a readable .gguf file.") from error


def _other_shards(path: str, metadata: Mapping[str, Any]) -> list[str]:
    count = metadata.get("split.count", 1)
    if count <= 1:
        return []
    first = f"-00001-of-{count:05d}.gguf"
    if not path.endswith(first) or count > 99_999:
        raise BadInput(
            f"{path} is one of {count} shards, and is not named as the first.",
            f"Give the shard whose name ends in {first}, with the others beside it.",
        )
    return [f"{path.removesuffix(first)}-{number:05d}-of-{count:05d}.gguf" for number in range(2, count + 1)]


class _Keys:
    """The architecture's own metadata, in which a dimension is one number or one for each layer."""

    def __init__(self, metadata: Mapping[str, Any], architecture: str) -> None:
        self._metadata, self._prefix = metadata, f"{architecture}."

    def get(self, key: str, default: Any = 0) -> Any:
        return self._metadata.get(self._prefix + key, default)

    def largest(self, key: str, default: int = 0) -> int:
        value = self.get(key, default)
        return int(max(value) if isinstance(value, tuple) else value)

    def at(self, key: str, layer: int, default: int = 0) -> int:
        value = self.get(key, default)
        return int(value[min(layer, len(value) - 1)] if isinstance(value, tuple) and value else value)


def _shape(path: str, headers: list[GgufHeader]) -> ModelShape:
    metadata = headers[0].metadata
    tensors = {name: size / _MIB for header in headers for name, size in header.tensor_bytes.items()}
    if not tensors or "general.architecture" not in metadata:
        raise BadInput(f"{path} is a GGUF file, but holds no model.", "Give the file with the model's weights.")
    architecture = inert(metadata["general.architecture"])
    keys = _Keys(metadata, architecture)
    blocks: dict[int, dict[str, float]] = defaultdict(dict)
    for name, mib in tensors.items():
        if found := re.fullmatch(r"blk\.(\d+)\.(.+)", name):
            blocks[int(found[1])][found[2]] = mib
    layers = keys.largest("block_count") - keys.largest("nextn_predict_layers")
    if not 0 <= layers <= _MAX_LAYERS:
        raise ValueError(layers)
    # Some conversions keep the head's key and drop its tensors.
    head = [block for index, block in blocks.items() if index >= layers]
    heads, width = keys.largest("attention.head_count"), keys.largest("embedding_length")
    head_size = keys.largest("attention.key_length", width // max(heads, 1))
    embedding_mib = _mib(tensors, r"(per_layer_)?token_embd\.")
    vocabulary = metadata.get("tokenizer.ggml.tokens")
    is_dflash = "dflash" in architecture
    rows = [_layer(keys, architecture, index, layers, head_size, blocks[index]) for index in range(layers)]
    patterns: dict[str, Any] = {name: shortest_pattern([row[name] for row in rows]) for name in (rows or [{}])[0]}
    sample = b"".join(header.sample for header in headers)
    return ModelShape(
        name=inert(str(metadata.get("general.name") or re.split(r"[/\\]", path)[-1].removesuffix(".gguf"))),
        architecture=architecture,
        fingerprint=hashlib.sha256(b"".join(header.digest for header in headers)).hexdigest()[:16],
        weights_digest=hashlib.sha256(sample).hexdigest()[:16] if sample else "",
        file_bytes=sum(header.file_bytes for header in headers),
        layers=layers,
        trained_context=keys.largest("context_length"),
        vocabulary=vocabulary.length if vocabulary else keys.largest("vocab_size"),
        width=width,
        heads=heads,
        head_size=head_size,
        ffn_width=max(
            keys.largest("feed_forward_length") if any(patterns.get("ffn_mib", ())) else 0,
            keys.largest("expert_used_count")
            * keys.largest("expert_feed_forward_length", keys.largest("feed_forward_length")),
        ),
        weights_mib=sum(tensors.values()),
        embedding_mib=embedding_mib,
        output_mib=_mib(tensors, r"(?!blk\.|(per_layer_)?token_embd\.)"),
        tied_output_mib=0 if "output.weight" in tensors else tensors.get("token_embd.weight", 0),
        window=keys.largest("attention.sliding_window"),
        mtp_layers=len(head),
        mtp_mib=sum(sum(block.values()) for block in head),
        dflash_block_size=keys.largest("dflash.block_size", keys.largest("block_size", 16)) if is_dflash else None,
        target_layers=len(keys.get("target_layers", [0])),
        tensor_stems=tuple(sorted({inert(name.partition(".")[0]) for name in tensors} - {"blk"})[:_MAX_STEMS]),
        **patterns,
    )


def _mib(tensors: Mapping[str, float], pattern: str) -> float:
    return sum(mib for name, mib in tensors.items() if re.match(pattern, name))


def _layer(
    keys: _Keys, architecture: str, index: int, layers: int, head_size: int, block: Mapping[str, float]
) -> dict[str, float]:
    sliding = _slides(keys, architecture, index)
    key_size, value_size = head_size, keys.largest("attention.value_length", head_size)
    if sliding:
        key_size = keys.largest("attention.key_length_swa", key_size)
        value_size = keys.largest("attention.value_length_swa", value_size)
    if keys.get("attention.key_length_mla"):  # latent attention reads its values out of the keys
        value_size = 0
    has_cache = _mib(block, r"attn_output\.") > 0 and not _mib(block, "ssm_(beta|ba)")
    has_cache &= index < layers - keys.largest("attention.shared_kv_layers")
    kv_heads = keys.at("attention.head_count_kv", index, keys.at("attention.head_count", index)) * has_cache
    return {
        "layer_mib": sum(block.values()),
        "ffn_mib": _mib(block, r"ffn_(up|down|gate)\."),
        "experts_mib": _mib(block, r"ffn_(up|down|gate|gate_up)_(ch)?exps"),
        "key_width": kv_heads * key_size,
        "value_width": kv_heads * value_size,
        "sliding": sliding,
        "state_mib": 4 * _state_values(keys, block) / _MIB,
    }


def _slides(keys: _Keys, architecture: str, layer: int) -> bool:
    if not keys.get("attention.sliding_window"):
        return False
    pattern = keys.get("attention.sliding_window_pattern", _SLIDING_PERIODS.get(architecture, 1))
    if isinstance(pattern, tuple):
        return bool(keys.at("attention.sliding_window_pattern", layer))
    return bool(pattern == 0 or (layer + 1) % pattern)


def _state_values(keys: _Keys, block: Mapping[str, float]) -> int:
    width = keys.largest("embedding_length")
    if _mib(block, "ssm_"):
        inner, state = keys.largest("ssm.inner_size"), keys.largest("ssm.state_size")
        channels = inner + 2 * keys.largest("ssm.group_count") * state
        return max(keys.largest("ssm.conv_kernel") - 1, 0) * channels + state * inner
    if _mib(block, "shortconv"):
        return width * (keys.largest("shortconv.l_cache") - 1)
    if _mib(block, "time_mix"):
        return width * (keys.largest("token_shift_count", 2) + keys.largest("wkv.head_size"))
    return 0
