description: Qwen3.6-35B-A3B with its MTP head on upstream llama.cpp, at 262K context on a 24 GB laptop card
gpu: 5090m
workload: coding
engine: llama.cpp-v1
image: ghcr.io/ggml-org/llama.cpp:server-cuda12  # some of these laptops have a driver too old for CUDA 13
command: >-
  llama-server -hf unsloth/Qwen3.6-35B-A3B-MTP-GGUF:UD-Q3_K_XL --no-mmproj --spec-type draft-mtp --spec-draft-n-max 3
  -ngl 99 -c 262144 --cache-type-k q4_0 --cache-type-v q4_0 -b 512 -ub 512 --parallel 1 --fit off --flash-attn on --jinja
  --temp 0.6 --top-k 20
preset:
  model_shape: qwen3.6-35b-a3b-mtp-ud-q3_k_xl
