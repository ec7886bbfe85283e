description: Qwen3.8-27B with its DFlash2 drafter, against its MTP head, on llama.cpp v1.0 and 24 GB or more
workload: coding
engine: llama.cpp-v1
command: >-
  llama-server -hf unsloth/Qwen3.8-27B-GGUF:UD-Q4_K_M --no-mmproj
  --spec-draft-hf incoai/Qwen3.8-27B-DFlash2-GGUF:Q4_K_M --spec-type draft-dflash2 --spec-draft-n-max 7
  -ngl 99 -c 131072 --cache-type-k q4_0 --cache-type-v q4_0 --parallel 1 --fit off --flash-attn on --jinja
  --temp 1.0 --top-p 0.95 --top-k 20
preset:
  model_shape: qwen3.8-27b-ud-q4_k_m
  draft_shape: qwen3.8-27b-dflash2-q4_k_m
