# The knobs of every dialect. An engine's file may add its own under `knobs`, with the same keys.
# `words` describes a value to a reader. `calibrate` gives its value in each launch that calibrates a type's cost.

speculation: {type: text, affects: [drafts, decode, memory]}

# Knobs of speculation. Each type names its own flag for them.
draft_max: {affects: [drafts, memory], calibrate: [highest], words: "draft up to {} tokens", longest_draft: true}
draft_min: {least: 0, not_above: draft_max, affects: [drafts], calibrate: [lowest], words: "shortest draft {}", quiet: "0"}
draft_p_min: {type: probability, affects: [drafts], calibrate: [lowest], words: "min probability {}", quiet: "0.0"}
draft_sampling:
  {type: text, affects: [drafts], calibrate: [own], words: "{} drafting", quiet: greedy, always_written: false}
cross_context: {affects: [drafts], calibrate: [own], words: "drafter window {}"}
adaptive_depth: {type: switch, affects: [drafts], calibrate: [lowest], words: "adaptive depth {}"}
ngram_size: {affects: [drafts], calibrate: [lowest], words: "match {} tokens"}
ngram_draft_max: {affects: [drafts], calibrate: [highest, lowest], words: "copy up to {}", longest_draft: true}
ngram_draft_min:
  {least: 0, not_above: ngram_draft_max, affects: [drafts], calibrate: [lowest], words: "shortest copy {}", quiet: "1"}
ngram_min_hits: {affects: [drafts], calibrate: [lowest], words: "after {} matches", quiet: "1"}

batch: {flag: --batch-size, affects: [prefill]}
ubatch: {flag: --ubatch-size, affects: [prefill, memory]}
kv_type: {type: text, affects: [memory, decode, prefill], words: "{} KV cache"}
context: {least: 256, affects: [memory]}
threads: {flag: --threads, affects: [decode, prefill], words: "{} threads"}
placement: {type: text, affects: [memory, decode, prefill]}
expert_cache: {flag: --moe-cache-mib, least: 0, affects: [memory, decode], for_experts: true, words: "expert cache {} MiB"}
expert_cache_cpu_share:
  {flag: --moe-cache-cpu-share, type: probability, affects: [decode], for_experts: true, words: "{} of misses on the CPU"}
load_mode: {flag: --load-mode, type: text, affects: [decode, prefill], for_experts: true, words: "load mode {}"}

# On several devices.
split: {type: text, affects: [memory, decode, prefill], words: "split: {}"}
shares: {type: text, affects: [memory], words: "shares {}"}
draft_device: {type: text, affects: [memory, decode], words: "drafter on {}"}

parallel: {affects: [load, memory], words: "{} slots"}
kv_unified: {type: switch, affects: [load, memory], words: "shared KV cache {}"}

cache_ram: {flag: --cache-ram, least: -1, affects: [cache], words: "prompt cache {} MiB"}
checkpoints: {flag: --ctx-checkpoints, least: 0, affects: [cache], for_checkpoints: true, words: "{} checkpoints"}
checkpoint_step:
  {flag: --checkpoint-min-step, least: 0, affects: [cache], for_checkpoints: true, words: "checkpoints {} tokens apart"}
slot_similarity: {flag: --slot-prompt-similarity, type: probability, affects: [cache], words: "slot similarity {}"}
