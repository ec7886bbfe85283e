description: Qwen3.8-27B with its MTP head on upstream llama.cpp, at 128K context on a 24 GB laptop card
gpu: 5090m
workload: coding
engine: llama.cpp-v1
image: ghcr.io/ggml-org/llama.cpp:server-cuda12  # some of these laptops have a driver too old for CUDA 13
command: >-
  llama-server -hf unsloth/Qwen3.8-27B-GGUF:UD-Q4_K_M --no-mmproj
  --spec-type draft-mtp --spec-draft-n-max 2
  -ngl 99 -c 131072 --cache-type-k q4_0 --cache-type-v q4_0 --parallel 1 --fit off --flash-attn on --jinja
  --temp 1.0 --top-p 0.95 --top-k 20
preset:
  default_for: [5090m]
  model_shape: qwen3.8-27b-ud-q4_k_m
