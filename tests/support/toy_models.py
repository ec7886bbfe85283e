"""Construct tiny GGUFs that run llama-server's MTP and DFlash paths for real.

    toy-mtp.gguf          `qwen35` recurrent hybrid with an MTP head (`--spec-type draft-mtp`)
    toy.gguf              the same target without the head
    toy-mtp-head.gguf     the head alone, for toy.gguf (`-md`, on v1.0)
    toy-dense.gguf        `qwen3` target with attention alone, which older builds load too
    toy-moe.gguf          `qwen3moe` target whose routed experts only cost time and memory
    toy-sliding.gguf      `gemma3` target in which five layers of six have a sliding window; its text is noise
    toy-dflash.gguf       upstream's `dflash` drafter for toy.gguf (`--spec-type draft-dflash`, on v1.0)
    toy-dflash-fork.gguf  the same weights as `dflash-draft` (BeeLlama 0.1, `--spec-type dflash`;
                          on a CPU the server also needs `--top-k 0`, or replies break off)

The vocabulary's plain words are shuffled into a ring. The target walks along it and now and then
skips a few words. The prompt (mostly its end) and the sampler decide where it starts; it never
ends a reply by itself. Both drafters guess "no skip", through noise that grows with depth. Raise
`layers` and `ff` to make the target costlier than its drafters. The engines' behaviour on these
files is real; the text, the acceptance and the speeds are made up: call them toys wherever their
figures are quoted.
"""

import re
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Tensors = dict[str, Array]
Rng = np.random.Generator
Tokenizer = dict[str, tuple[Any, ...]]

# The residual stream holds a token's own code, the codes of its successors, and a constant.
EMBD, CODE = 256, 126
OWN, NEXT, ONE = slice(0, CODE), slice(CODE, 2 * CODE), EMBD - 1
HEAD, HEADS, ROPE_BASE = 128, 2, 10_000.0
CONV, GROUPS, STATES, INTERVAL = 4, 2, 4, 4
BLOCK, DRAFT_FF = 16, 256
EXPERTS, USED_EXPERTS = 32, 2
VOCAB = 8192  # the output layer is most of a toy's cost, and the tokenizer most of its load time
LOGIT_SCALE = 3.0
CONTEXT_PULL = 0.1  # of the last block, against 1 for the embedding; halved for each block before
SNOWBALL = 1000.0  # how much louder queries hear the blocks than the token
DRAFT_NOISE = 2.2  # at great depth, against 1 for the right guess


class Ring:
    """Codes are waves along the ring, so one fixed rotation advances any of them by a word."""

    def __init__(self, rng: Rng, size: int) -> None:
        self.angles = 2 * np.pi * rng.choice(np.arange(1, size // 2), CODE // 2, replace=False) / size

    def codes(self, places: NDArray[np.integer[Any]]) -> Array:
        phases = np.outer(places, self.angles)
        waves: Array = np.hstack([np.cos(phases), np.sin(phases)])
        return waves / float(np.sqrt(CODE // 2))

    def advance(self, words: int) -> Array:
        cos, sin = np.diag(np.cos(words * self.angles)), np.diag(np.sin(words * self.angles))
        return np.block([[cos, -sin], [sin, cos]])


def scramble(rng: Rng) -> Array:
    return rng.permutation(np.diag(rng.choice([-1.0, 1.0], CODE)))


def reads_token(rng: Rng, rows: int, nudges: float = 0) -> Array:
    """Queries also read earlier blocks' nudges, so that a small change in the prompt snowballs."""
    matrix = np.zeros((rows, EMBD))
    matrix[:, OWN] = rng.normal(0, CODE**-0.5, (rows, CODE))
    matrix[:, NEXT] = rng.normal(0, nudges * CODE**-0.5, (rows, CODE))
    return matrix


def nudges_next(rng: Rng, columns: int, gain: float) -> Array:
    matrix = np.zeros((EMBD, columns))
    matrix[NEXT] = rng.normal(0, gain / np.sqrt(CODE * columns), (CODE, columns))
    return matrix


def block(index: int, ff: int, mixer: Tensors) -> Tensors:
    """Wrap a token mixer in norms and a feed-forward layer that only costs time."""
    parts = mixer | {
        "attn_norm.weight": np.ones(EMBD),
        "post_attention_norm.weight": np.ones(EMBD),
        "ffn_gate.weight": np.zeros((ff, EMBD)),
        "ffn_up.weight": np.zeros((ff, EMBD)),
        "ffn_down.weight": np.zeros((EMBD, ff)),
    }
    return {f"blk.{index}.{name}": data for name, data in parts.items()}


def attention(rng: Rng, gain: float) -> Tensors:
    return {
        "attn_q.weight": reads_token(rng, 2 * HEADS * HEAD, SNOWBALL),  # a query and a gate per head
        "attn_k.weight": reads_token(rng, HEAD),
        "attn_v.weight": reads_token(rng, HEAD),
        "attn_q_norm.weight": np.full(HEAD, 3.0),
        "attn_k_norm.weight": np.ones(HEAD),
        "attn_output.weight": nudges_next(rng, HEADS * HEAD, gain),
    }


def dense_block(rng: Rng, index: int, ff: int) -> Tensors:
    """`qwen3` has no gate beside its queries, and another name for the second norm."""
    tensors = block(index, ff, attention(rng, CONTEXT_PULL) | {"attn_q.weight": reads_token(rng, HEADS * HEAD)})
    return {name.replace("post_attention_norm", "ffn_norm"): data for name, data in tensors.items()}


def experts_block(rng: Rng, index: int, ff: int) -> Tensors:
    dense = dense_block(rng, index, ff)
    names = [f"blk.{index}.ffn_{part}" for part in ("gate", "up", "down")]
    experts = {f"{name}_exps.weight": np.stack([dense.pop(f"{name}.weight")] * EXPERTS) for name in names}
    return dense | experts | {f"blk.{index}.ffn_gate_inp.weight": reads_token(rng, EXPERTS)}


def sliding_block(rng: Rng, index: int, ff: int) -> Tensors:
    norms = {f"blk.{index}.post_{part}_norm.weight": np.ones(EMBD) for part in ("attention", "ffw")}
    return dense_block(rng, index, ff) | norms


def recurrence(rng: Rng, gain: float) -> Tensors:
    keys, values = GROUPS * HEAD, STATES * HEAD
    return {
        "attn_qkv.weight": np.vstack([reads_token(rng, keys, SNOWBALL), reads_token(rng, keys + values)]),
        "attn_gate.weight": reads_token(rng, values),
        "ssm_conv1d.weight": rng.normal(0, 0.1, (2 * keys + values, CONV)),
        "ssm_dt.bias": np.zeros(STATES),
        "ssm_a": -np.geomspace(0.002, 0.05, STATES),
        "ssm_alpha.weight": reads_token(rng, STATES),
        "ssm_beta.weight": reads_token(rng, STATES),
        "ssm_norm.weight": np.ones(HEAD),
        "ssm_out.weight": nudges_next(rng, values, gain),
    }


def chain(rng: Rng, ring: Ring, words: NDArray[np.intp], vocab: int, mask: int, skip: float) -> Tensors:
    """Words name two successors. Other tokens name none, which leaves the choice to the blocks."""
    places = np.arange(len(words))
    rival = 1 + 0.1 * rng.logistic(np.log(skip / (1 - skip)), size=(len(words), 1)).clip(-10, 5)
    successors = ring.codes(places + 1) + rival * ring.codes(places + rng.integers(2, 10, len(words)))
    embedding, output = np.zeros((2, vocab, EMBD))
    embedding[:, OWN] = rng.normal(0, CODE**-0.5, (vocab, CODE))
    embedding[words, OWN] = ring.codes(places)
    embedding[words, NEXT] = successors / np.linalg.norm(successors, axis=1, keepdims=True)
    embedding[mask] = 0
    embedding[:, ONE] = 1
    output[:, ONE] = -LOGIT_SCALE
    output[words, ONE] = 0
    output[words, NEXT] = LOGIT_SCALE * ring.codes(places)
    return {"token_embd.weight": embedding, "output_norm.weight": np.ones(EMBD), "output.weight": output}


def mtp_head(rng: Rng, ring: Ring, index: int, ff: int) -> Tensors:
    """Advance the token by one word; the hidden state fed back from step to step piles up as noise."""
    from_token, from_state = np.zeros((EMBD, EMBD)), np.eye(EMBD)
    from_token[NEXT, OWN] = np.sqrt(3) * ring.advance(1)
    from_state[NEXT, NEXT] = scramble(rng)
    head = {
        "nextn.eh_proj.weight": np.hstack([from_token, DRAFT_NOISE * from_state]),
        "nextn.enorm.weight": np.ones(EMBD),
        "nextn.hnorm.weight": np.ones(EMBD),
        "nextn.shared_head_norm.weight": np.ones(EMBD),
    }
    return block(index, ff, attention(rng, CONTEXT_PULL) | head)


def dflash(rng: Rng, ring: Ring, features: int) -> Tensors:
    """Head d looks exactly d places back and advances what it finds by d words.

    Only the block's first token has a code to find: masks have none, and of the target's hidden
    states only the constant is kept. So the mask at depth d receives the d-th word ahead.
    """
    turns = ROPE_BASE ** (-np.arange(HEAD // 2) / (HEAD // 2))
    query, out = np.zeros((BLOCK, HEAD, EMBD)), np.zeros((EMBD, BLOCK, HEAD))
    for depth in range(BLOCK):
        query[depth, :, ONE] = np.concatenate([np.cos(depth * turns), -np.sin(depth * turns)])
        noise = DRAFT_NOISE * np.sqrt((depth + 1) / (depth + 5))
        out[NEXT, depth, :CODE] = ring.advance(depth) + noise * scramble(rng)
    key, value, fusion = np.zeros((HEAD, EMBD)), np.zeros((HEAD, EMBD)), np.zeros((EMBD, features))
    key[: HEAD // 2, ONE] = 1
    value[:CODE, OWN] = np.eye(CODE)
    fusion[ONE, ONE::EMBD] = 1
    mixer = {
        "attn_q.weight": query.reshape(-1, EMBD),
        "attn_k.weight": key,
        "attn_v.weight": value,
        "attn_q_norm.weight": np.full(HEAD, 30.0),
        "attn_k_norm.weight": np.ones(HEAD),
        "attn_output.weight": out.reshape(EMBD, -1),
    }
    norms = {"dflash_hidden_norm.weight": np.ones(EMBD), "output_norm.weight": np.ones(EMBD)}
    return {"dflash_fc.weight": fusion} | norms | block(0, DRAFT_FF, mixer)


def upstream_names(tensors: Tensors) -> Tensors:
    renamed = {"dflash_fc": "fc", "dflash_hidden_norm": "enc.output_norm", "post_attention_norm": "ffn_norm"}
    return {re.sub("|".join(renamed), lambda found: renamed[found[0]], name): data for name, data in tensors.items()}


def commonest_tokens(source: Path) -> Tokenizer:
    """A BPE vocabulary ends with its merges' results in order, so any start of it is a tokenizer too."""
    fields = {key: field for key, field in gguf.GGUFReader(source).fields.items() if key.startswith("tokenizer.")}
    dropped = len(fields["tokenizer.ggml.tokens"].data) - VOCAB
    return {
        key: (field.contents(slice(-dropped)) if len(field.types) > 1 else field.contents(), *field.types)
        for key, field in fields.items()
    }


def write(path: Path, arch: str, tokenizer: Tokenizer, keys: dict[str, Any], tensors: Tensors) -> None:
    writer = gguf.GGUFWriter(path, arch)
    writer.add_name(path.stem)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(ROPE_BASE)
    shared = {"context_length": 262144, "embedding_length": EMBD, "attention.head_count_kv": 1}
    for key, value in (shared | {"attention.key_length": HEAD, "attention.value_length": HEAD} | keys).items():
        if isinstance(value, list):
            writer.add_array(f"{arch}.{key}", value)
        else:
            writer.add_uint32(f"{arch}.{key}", value)
    for key, value_and_types in tokenizer.items():
        writer.add_key_value(key, *value_and_types)
    for name, data in tensors.items():
        is_matrix = data.ndim > 1 and not re.search("conv1d|gate_inp", name)
        kind = gguf.GGMLQuantizationType.Q8_0 if is_matrix else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(data.astype(np.float32), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_toys(tokenizer_source: Path, folder: Path, layers: int = 4, ff: int = 256, skip: float = 0.3) -> None:
    """`tokenizer_source` lends its tokenizer and chat template; `skip` is the share of words followed by a skip."""
    tokenizer = commonest_tokens(tokenizer_source)
    tokens, kinds = tokenizer["tokenizer.ggml.tokens"][0], tokenizer["tokenizer.ggml.token_type"][0]
    mask = max(i for i, kind in enumerate(kinds) if kind == gguf.TokenType.CONTROL)
    rng = np.random.default_rng(0)
    words = rng.permutation(np.flatnonzero([bool(re.fullmatch("[Ġ▁][a-z]{3,}", token)) for token in tokens]))
    ring = Ring(rng, len(words))

    ends = chain(rng, ring, words, len(tokens), mask, skip)
    target = dict(ends)
    for index in range(layers):
        mixer = recurrence if (index + 1) % INTERVAL else attention
        target |= block(index, ff, mixer(rng, CONTEXT_PULL * 0.5 ** (layers - 1 - index)))
    target_keys = {
        "block_count": layers,
        "feed_forward_length": ff,
        "full_attention_interval": INTERVAL,
        "attention.head_count": HEADS,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": CONV,
        "ssm.state_size": HEAD,
        "ssm.group_count": GROUPS,
        "ssm.time_step_rank": STATES,
        "ssm.inner_size": STATES * HEAD,
    }
    mtp_keys = target_keys | {"block_count": layers + 1, "nextn_predict_layers": 1}
    taps = [1, layers - 2]
    drafter_keys = {"block_count": 1, "feed_forward_length": DRAFT_FF, "attention.head_count": BLOCK}
    upstream_keys = drafter_keys | {"block_size": BLOCK, "target_layers": [tap + 1 for tap in taps]}  # layers' inputs
    fork_keys = drafter_keys | {
        "dflash.block_size": BLOCK,
        "dflash.mask_token_id": mask,
        "dflash.target_layer_ids": taps,
        "dflash.n_target_features": len(taps) * EMBD,
    }

    write(folder / "toy.gguf", "qwen35", tokenizer, target_keys, target)
    head, drafter = mtp_head(rng, ring, layers, ff), dflash(rng, ring, len(taps) * EMBD)
    write(folder / "toy-mtp.gguf", "qwen35", tokenizer, mtp_keys, target | head)
    write(folder / "toy-mtp-head.gguf", "qwen35", tokenizer, mtp_keys, ends | head)
    with_mask = tokenizer | {"tokenizer.ggml.mask_token_id": (mask, gguf.GGUFValueType.UINT32)}
    write(folder / "toy-dflash.gguf", "dflash", with_mask, upstream_keys, upstream_names(drafter))
    write(folder / "toy-dflash-fork.gguf", "dflash-draft", tokenizer, fork_keys, drafter)
    dense_keys = {"block_count": 1, "feed_forward_length": ff, "attention.head_count": HEADS}
    write(folder / "toy-dense.gguf", "qwen3", tokenizer, dense_keys, ends | dense_block(rng, 0, ff))
    moe_keys = {"expert_count": EXPERTS, "expert_used_count": USED_EXPERTS, "expert_feed_forward_length": ff}
    moe = {name: data for index in range(layers) for name, data in experts_block(rng, index, ff).items()}
    write(folder / "toy-moe.gguf", "qwen3moe", tokenizer, dense_keys | moe_keys | {"block_count": layers}, ends | moe)
    sliding_keys = dense_keys | {"block_count": 6, "attention.sliding_window": 1024}
    sliding = {name: data for index in range(6) for name, data in sliding_block(rng, index, ff).items()}
    write(folder / "toy-sliding.gguf", "gemma3", tokenizer, sliding_keys, ends | sliding)
