description: Qwen3.8-27B with its MTP head on upstream llama.cpp, at 64K context on a card of 16 GB
workload: coding
engine: llama.cpp
command: >-
  llama-server -hf unsloth/Qwen3.8-27B-GGUF:UD-Q3_K_XL --no-mmproj
  --spec-type draft-mtp --spec-draft-n-max 2
  -ngl 99 -c 65536 --cache-type-k q4_0 --cache-type-v q4_0 --parallel 1 --fit off --flash-attn on --jinja
  --temp 1.0 --top-p 0.95 --top-k 20
preset:
  default_for: ["5080", 5080m, 5070ti, 5060ti, 4090m, "4080", 4070ti-super, 4060ti]
  model_shape: qwen3.8-27b-ud-q3_k_xl
