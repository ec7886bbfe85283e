description: Qwen3.6-27B with its DFlash drafter on BeeLlama, at 262K context on a 24 GB laptop card
gpu: 5090m
workload: coding
engine: beellama
image: aamsellem/beellama-cpp:0.1.1  # a community image; give your own build with --binary or --image
command: >-
  llama-server -hf unsloth/Qwen3.6-27B-GGUF:UD-Q3_K_XL --no-mmproj
  --spec-draft-hf spiritbuun/Qwen3.6-27B-DFlash-GGUF:Q8_0 --spec-type dflash --spec-dflash-cross-ctx 1024
  -ngl 99 --spec-draft-ngl 99 --ctx-size 262144 --cache-type-k turbo3 --cache-type-v turbo3
  --batch-size 2048 --ubatch-size 256 --parallel 1 --kv-unified --flash-attn on --jinja --no-mmap --mlock
  --temp 0.6 --top-k 20 --min-p 0.0
preset:
  model_shape: qwen3.6-27b-ud-q3_k_xl
  draft_shape: qwen3.6-27b-dflash-q8_0
