import io
import random
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest

from tuner.core import paths
from tuner.core.documents import load_document
from tuner.core.errors import BadInput
from tuner.describe.dialect import dialects
from tuner.describe.engine import Engine
from tuner.describe.gguf import read_shape
from tuner.describe.shape import ModelShape

DENSE = {"block_count": 4, "context_length": 4096, "embedding_length": 64, "feed_forward_length": 128}
DENSE |= {"attention.head_count": 4, "attention.head_count_kv": 2}
KIB = 1 / 1024


def write(path, architecture="llama", keys=DENSE, tensors=None, vocabulary=100, **options):
    """`tensors` gives each one's size in KiB."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in keys.items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{architecture}.{key}", value)
    if vocabulary:
        writer.add_token_list([f"tökén {number}" for number in range(vocabulary)])
    for name, kib in (tensors or {"token_embd.weight": 8} | blocks(range(4), attn_output=1, ffn_up=2)).items():
        writer.add_tensor(name, np.zeros(256 * kib, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def blocks(layers, **kib):
    return {f"blk.{layer}.{name}.weight": size for layer in layers for name, size in kib.items()}


def read(path):
    return read_shape(str(path), lambda name: Path(name).open("rb"))


def read_bytes(data):
    return read_shape("model.gguf", lambda _: io.BytesIO(data))


def test_a_dense_model_gives_its_dimensions_and_weights(tmp_path):
    shape = read(write(tmp_path / "my модель.gguf"))
    assert (shape.name, shape.layers, shape.trained_context, shape.vocabulary) == ("my модель", 4, 4096, 100)
    assert (shape.head_size, shape.key_width, shape.value_width) == (16, (32,), (32,))
    assert (shape.weights_mib, shape.tied_output_mib, shape.ffn_mib) == (20 * KIB, 8 * KIB, (2 * KIB,))
    assert not (shape.is_moe or shape.is_recurrent or shape.has_mtp_head or shape.dflash_block_size)


def test_sliding_layers_have_their_own_head_size_and_shared_layers_no_cache(tmp_path):
    keys = DENSE | {"attention.head_count_kv": [4, 1, 4, 1], "attention.sliding_window": 128}
    keys |= {"attention.sliding_window_pattern": [True, False, True, False], "attention.shared_kv_layers": 1}
    keys |= {f"attention.{part}_length{swa}": 32 if swa else 64 for part in ("key", "value") for swa in ("", "_swa")}
    shape = read(write(tmp_path / "m.gguf", "gemma4", keys))
    assert (shape.sliding, shape.window, shape.key_width) == ((True, False), 128, (128, 64, 128, 0))


@pytest.mark.parametrize(("architecture", "sliding"), [("gpt-oss", (True, False)), ("phi3", (False,))])
def test_without_a_pattern_the_architecture_says_which_layers_slide(tmp_path, architecture, sliding):
    assert read(write(tmp_path / "m.gguf", architecture, DENSE | {"attention.sliding_window": 128})).sliding == sliding


def test_routed_experts_are_told_from_shared_ones(tmp_path):
    keys = DENSE | {"expert_used_count": 2, "expert_feed_forward_length": 16}
    tensors = blocks(range(4), attn_output=1, ffn_up_exps=8, ffn_down_exps=8, ffn_up_shexp=1, ffn_gate_inp=1)
    shape = read(write(tmp_path / "m.gguf", "qwen3moe", keys, tensors))
    assert (shape.is_moe, shape.experts_mib, shape.ffn_mib, shape.ffn_width) == (True, (16 * KIB,), (0,), 32)


def test_an_mtp_key_without_its_tensors_is_no_head(tmp_path):
    shape = read(write(tmp_path / "m.gguf", keys=DENSE | {"block_count": 5, "nextn_predict_layers": 1}))
    assert (shape.layers, shape.has_mtp_head) == (4, False)


DFLASH = DENSE | {"block_size": 8, "target_layers": [2, 9, 17]}
DFLASH_TENSORS = {"fc.weight": 3, "enc.output_norm.weight": 1} | blocks(range(4), attn_output=1, ffn_up=2)
HEAD = {"token_embd.weight": 8} | blocks([4], attn_output=1, **{"nextn.eh_proj": 2})


@pytest.mark.parametrize(
    ("architecture", "keys", "tensors", "kind", "depth"),
    [
        ("llama", DENSE, None, "draft", None),
        ("qwen35", DENSE | {"block_count": 5, "nextn_predict_layers": 1}, HEAD, "mtp", None),
        ("eagle3", DENSE | {"target_layers": [2, 9, 17]}, DFLASH_TENSORS | {"d2t": 1}, "eagle3", None),
        ("dflash", DFLASH, DFLASH_TENSORS, "dflash", 7),
        ("dflash", DFLASH, DFLASH_TENSORS | {"selector_hidden.weight": 1}, "dflash2", 7),
        ("dflash", DFLASH, DFLASH_TENSORS | {"markov_w1.weight": 1}, "dspark", 8),
        ("dflash", DFLASH, DFLASH_TENSORS | {"markov_w1.weight": 1, "selector_hidden.weight": 1}, "dspark", 8),
        ("dflash", DFLASH, DFLASH_TENSORS | {"lilicorr.token_proj.weight": 1}, "lilicorr", 7),
    ],
)
def test_a_drafter_is_told_by_its_header_as_v1_reads_it(tmp_path, architecture, keys, tensors, kind, depth):
    shape = read(write(tmp_path / "d.gguf", architecture, keys, tensors))
    engine = Engine.assumed(dialects()["llama.cpp-v1"])
    assert engine.types_for(shape)[0] == kind
    assert engine.speculation[kind].depth_limit(shape) == depth
    assert shape.target_layers == (3 if "target_layers" in keys else 1)


def test_a_projector_gives_its_weights(tmp_path):
    path = write(tmp_path / "mmproj.gguf", "clip", {"vision.block_count": 2}, {"v.blk.0.w": 3, "mm.0.w": 4}, 0)
    assert read(path).weights_mib == 7 * KIB


def test_shards_add_up_and_each_must_be_there(tmp_path):
    write(tmp_path / "m.gguf", split_max_tensors=4)
    first, second, third = sorted(tmp_path.iterdir())
    assert read(first).weights_mib == 20 * KIB
    assert read(first).file_bytes == sum(path.stat().st_size for path in (first, second, third))
    with pytest.raises(BadInput, match="00001-of-00003"):
        read(second)
    third.unlink()
    with pytest.raises(BadInput, match=r"00003-of-00003\.gguf does not exist"):
        read(first)


def test_the_fingerprint_follows_the_header_and_not_the_path(tmp_path):
    one, same, other = write(tmp_path / "a.gguf"), write(tmp_path / "b.gguf"), write(tmp_path / "c.gguf", vocabulary=9)
    assert read(one).fingerprint == read(same).fingerprint != read(other).fingerprint


def test_a_large_vocabulary_takes_a_few_reads_and_none_of_the_weights(tmp_path):
    data = write(tmp_path / "m.gguf", tensors={"token_embd.weight": 32_000}, vocabulary=248_320).read_bytes()
    sizes = []

    class Counted(io.BytesIO):
        def read(self, size):
            sizes.append(size)
            return super().read(size)

    assert read_shape("m.gguf", lambda _: Counted(data)).vocabulary == 248_320
    assert len(sizes) <= 6 and sum(sizes) < len(data) / 3


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf<!DOCTYPE HTML>\n<title>Sign in</title>", "web page"),
        (struct.pack("<Q", 2) + b"{}", "safetensors"),
        (b"PK\x03\x04", "not a GGUF"),
        (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "version 1"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 1), "claims .* tensors"),
        (b"GGUF" + struct.pack("<IQQQ", 3, 1, 1, 2**62), "claims to be"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 0), "holds no model"),
    ],
)
def test_a_wrong_file_is_named_for_what_it_is(data, cause):
    with pytest.raises(BadInput, match=cause):
        read_bytes(data)


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(BadInput, match="cannot be read"):
        read(tmp_path)


def test_a_file_cut_anywhere_is_truncated(tmp_path):
    data = write(tmp_path / "m.gguf").read_bytes()
    for length in [*range(4, len(data), 97), len(data) - 1]:
        with pytest.raises(BadInput, match="truncated"):
            read_bytes(data[:length])


def test_a_damaged_header_is_read_or_refused_without_any_other_error(tmp_path):
    data, rng, refused = write(tmp_path / "m.gguf", vocabulary=3).read_bytes(), random.Random(0), 0
    for _ in range(1500):
        damaged = bytearray(data)
        damaged[rng.randrange(900)] = rng.choice([0, 6, 8, 9, 255, rng.randrange(256)])
        try:
            read_bytes(damaged)
        except BadInput:
            refused += 1
    assert refused > 300


@pytest.mark.parametrize("path", sorted((paths.shipped("studies") / "shapes").iterdir()), ids=lambda path: path.stem)
def test_a_shipped_shapes_parts_add_up_to_its_file(path):
    shape = load_document(path, ModelShape)
    parts_mib = sum(shape.per_layer(shape.layer_mib)) + shape.embedding_mib + shape.output_mib + shape.mtp_mib
    assert parts_mib == pytest.approx(shape.weights_mib, abs=1)
    assert shape.weights_mib == pytest.approx(shape.file_bytes / 2**20, abs=20)
