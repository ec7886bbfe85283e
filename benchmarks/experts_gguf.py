"""Turn a small llama-architecture GGUF into a mixture of experts that writes the same text.

Every expert is a copy of its layer's feed-forward weights, so the choice among them changes only which memory is read.
The router is a random projection of the real hidden state, so like tokens in like contexts go to like experts.
It is a stand-in: call it that wherever its figures are quoted.

    python -m benchmarks.experts_gguf small.gguf experts.gguf [--experts 64] [--used 4]

The defaults turn SmolLM2-360M at Q4_0 into 7.9 GiB of experts, of which a token reads 506 MiB.
"""

import argparse
import re

import gguf
import numpy as np

FEED_FORWARD = re.compile(r"(blk\.\d+\.ffn_(?:gate|up|down))\.weight")


def write_experts(source, target, experts: int, used: int) -> None:
    reader, writer, rng = gguf.GGUFReader(source), gguf.GGUFWriter(target, "llama"), np.random.default_rng(0)
    writer.add_expert_count(experts)
    writer.add_expert_used_count(used)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            item_type = field.types[-1] if field.types[0] == gguf.GGUFValueType.ARRAY else None
            writer.add_key_value(key, field.contents(), field.types[0], sub_type=item_type)
    tensors = []
    for tensor in reader.tensors:
        name, data = tensor.name, tensor.data
        if dense := FEED_FORWARD.fullmatch(name):
            name, data = f"{dense[1]}_exps.weight", np.broadcast_to(data, (experts, *data.shape))
        tensors.append((name, data, tensor.tensor_type))
        if name.endswith("ffn_norm.weight"):
            router = rng.normal(0, len(data) ** -0.5, (experts, len(data))).astype(np.float32)
            tensors.append((name.replace("ffn_norm", "ffn_gate_inp"), router, gguf.GGMLQuantizationType.F32))
    for name, data, kind in tensors:
        writer.add_tensor_info(name, data.shape, data.dtype, data.nbytes, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for _, data, _ in tensors:
        writer.write_tensor_data(np.ascontiguousarray(data))
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--experts", type=int, default=64)
    parser.add_argument("--used", type=int, default=4)
    write_experts(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
