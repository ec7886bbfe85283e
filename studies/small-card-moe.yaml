description: Qwen3.6-35B-A3B with its experts on the CPU and n-gram speculation, for cards of 6 to 12 GB
workload: coding
engine: llama.cpp
budget: 30m  # launches are slow with most weights on the host, which needs 24 GB of memory for them
command: >-
  llama-server -hf unsloth/Qwen3.6-35B-A3B-GGUF:UD-Q4_K_M --no-mmproj -ngl 99 --cpu-moe
  --spec-type ngram-mod --spec-ngram-mod-n-match 24 --spec-ngram-mod-n-min 48 --spec-ngram-mod-n-max 64
  -c 32768 --ctx-checkpoints 8 --parallel 1 --kv-unified --fit off --flash-attn on --jinja --temp 0.6 --top-k 20
preset:
  default_for:
    ["5070", 5060ti-8gb, "5060", 5060m, 4080m, 4070ti, "4070", 4070m, 4060ti-8gb, "4060", 4060m, 4050m, "3080",
     3080-12gb, "3070", 3060ti, "3060", 3060m, "2060", "1660"]
  model_shape: qwen3.6-35b-a3b-ud-q4_k_m
