description: Qwen3.8-27B with its MTP head on upstream llama.cpp, at 128K context on a card of 32 GB or more
workload: coding
engine: llama.cpp
command: >-
  llama-server -hf unsloth/Qwen3.8-27B-GGUF:UD-Q4_K_XL --no-mmproj
  --spec-type draft-mtp --spec-draft-n-max 4
  -ngl 99 -c 131072 --cache-type-k q4_0 --cache-type-v q4_0 --parallel 1 --fit off --flash-attn on --jinja
  --temp 1.0 --top-p 0.95 --top-k 20
preset:
  default_for: ["5090", h100]
  model_shape: qwen3.8-27b-ud-q4_k_xl
