description: Qwen3.6-27B with its own MTP head on upstream llama.cpp, for cards of 24 GB and more
workload: coding
engine: llama.cpp
command: >-
  llama-server -hf RDson/Qwen3.6-27B-MTP-Q4_K_M-GGUF:Q4_K_M --no-mmproj --spec-type draft-mtp --spec-draft-n-max 4
  -ngl 99 -c 32768 --parallel 1 --kv-unified --fit off --flash-attn on --jinja --temp 0.6 --top-k 20 --min-p 0.0
preset:
  model_shape: qwen3.6-27b-mtp-q4_k_m
