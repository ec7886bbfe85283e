description: Qwen3.8-27B with its MTP head on upstream llama.cpp, at 128K context on a card of 24 GB
workload: coding
engine: llama.cpp
command: >-
  llama-server -hf unsloth/Qwen3.8-27B-GGUF:UD-Q4_K_M --no-mmproj
  --spec-type draft-mtp --spec-draft-n-max 2
  -ngl 99 -c 131072 --cache-type-k q8_0 --cache-type-v q8_0 --parallel 1 --fit off --flash-attn on --jinja
  --temp 1.0 --top-p 0.95 --top-k 20
preset:
  default_for: ["4090", "3090", 3090ti]
  model_shape: qwen3.8-27b-ud-q4_k_m
