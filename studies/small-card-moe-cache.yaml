description: Qwen3.6-35B-A3B with its experts on the CPU and a cache of them on the card, on llama.cpp v1.0
workload: coding
engine: llama.cpp-v1
budget: 30m  # launches are slow with most weights on the host, which needs 24 GB of memory for them
command: >-
  llama-server -hf unsloth/Qwen3.6-35B-A3B-GGUF:UD-Q4_K_M --no-mmproj -ngl 99 --cpu-moe --moe-cache-mib 2000
  --load-mode none -c 65536 --cache-type-k q8_0 --cache-type-v q8_0 --parallel 1 --fit off --flash-attn on --jinja
  --temp 0.6 --top-k 20
preset:
  model_shape: qwen3.6-35b-a3b-ud-q4_k_m
