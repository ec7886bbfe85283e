title: Upstream llama.cpp 0.9 and 1.x
extends: llama.cpp
succeeds: llama.cpp
detect: {rank: 25, words: [draft-dflash, --load-mode, --spec-draft-sampling]}
bare_drafter: none  # a plain draft model loads and idles
detected_types: [dflash, mtp]
counts_correction: false
rolls_back_in_chains: true
rollback_slots: 2  # with more, a new prompt can displace a slot's states, and its next rejected draft aborts the server
spare_state: false
logits: drafts
head_cache_type: drafter
loads_unused_head: false
yarn_lifts_context: true
attention_buffers: reserved
checkpoint_cells: window
rollback_architectures:
  [qwen35, qwen35moe, qwen4exp, nemotron_h, nemotron_h_moe, lfm2, lfm2moe, lfm3, kimi-k3, kimi-k31, clover_moe,
   deepseek4, deepseek41, glm5-next, bailingmoe3, inkling2, inkling2_loop]
kv_types: [f32, f16, bf16, q8_0, f8_e4m3, q5_1, q5_0, q4_1, q4_0, iq4_nl]
defaults:
  {--spec-draft-n-max: 3, --spec-draft-p-min: 0.0, --spec-draft-sampling: greedy, --checkpoint-min-step: 8192,
   --load-mode: auto}
adds: [--moe-cache-mib, --moe-cache-cpu-share, --load-mode, --n-cpu-ffn, --kv-unified-per-slot, --checkpoint-min-step]
lacks: [--mlock, --mmap, --no-mmap, --direct-io, --no-direct-io, --defrag-thold, --checkpoint-every-n-tokens]
speculation:
  draft:
    knobs: &sampled
      draft_max: --spec-draft-n-max
      draft_min: --spec-draft-n-min
      draft_p_min: --spec-draft-p-min
      draft_sampling: --spec-draft-sampling
  mtp: {knobs: *sampled, depth: heads, memory: [drafter_weights, head_cache, rollback_states, hidden_states]}
  dflash: {memory: &samples [drafter_weights, drafter_cache, rollback_states, hidden_states, sampled_logits]}
  eagle3:
    type: draft-eagle3
    knobs: &greedy {draft_max: --spec-draft-n-max, draft_min: --spec-draft-n-min, draft_p_min: --spec-draft-p-min}
  dspark: {type: draft-dspark, knobs: *greedy, memory: *samples}
  dflash2:
    {type: draft-dflash2, knobs: *sampled, memory: [drafter_weights, drafter_cache, rollback_states, hidden_states]}
  lilicorr: {type: draft-lilicorr, knobs: *greedy}
  ngram-mod: {ngram: {rule: mod, reset_streak: 5, reset_share: 0.25}}
  ngram-map-k: {ngram: {rule: map-k, reindexes_shorter_prompt: true}}
  ngram-map-k4v: {ngram: {rule: map-k4v, reindexes_shorter_prompt: true}, mirrors: {}}
