# What this engine, model or drafter cannot do leaves the space by itself, and a speculation knob is searched only
# under the types that have it. `own` is the value in your command. `dflash` stands for DFlash2, DSpark or
# LiliCorr where the drafter is one of those.
description: Every kind of speculation, batch sizes, cache types and context; slots and the prompt cache as needed
exhaustive: true
knobs:
  speculation:
    [none, mtp, dflash, eagle3, draft, ngram-mod, ngram-simple, ngram-map-k, ngram-map-k4v, copyspec,
     ngram-mod+mtp, ngram-mod+dflash, ngram-mod+eagle3, ngram-mod+draft,
     ngram-simple+mtp, ngram-simple+dflash, ngram-simple+eagle3, ngram-simple+draft, own]
  draft_max: [1, 2, 3, 4, 5, 6, 8, 12, 16, own]
  draft_min: [0, 2]
  draft_p_min: [0, 0.5, 0.75, 0.9]
  draft_sampling: [greedy, probabilistic]
  cross_context: [256, 512, 1024, 2048, 4096, own]
  adaptive_depth: [off, on]
  ngram_size: [3, 4, 6, 8, 12, 16, 24, own]
  ngram_draft_max: [4, 8, 16, 32, 48, 64, own]
  ngram_draft_min: [1, 8, 48]
  batch: [512, 2048, own]
  ubatch: [64, 128, 256, 512, 1024, 2048, own]
  # Stock CUDA builds have no kernels of their own for unequal K and V types. Write a pair as q8_0/q4_0 to try one.
  kv_type: [own, f16, q8_0, f8_e4m3, q4_0, turbo4, turbo3, turbo2]
  context: [own, largest]
  placement:
    values: [own, experts, ffn, layers, fit]
    larger_than_card: true
  # `largest` keeps all experts on the CPU, and gives the cache what is then left of the card.
  expert_cache: {values: [own, 0, largest], larger_than_card: true}
  # The shares among which upstream's scripts/moe-cache-tune.py picks.
  expert_cache_cpu_share: {values: [own, 0, 0.5, 0.8, 0.9, 0.95, 0.98], larger_than_card: true}
  # `none` pins the experts in host memory, from where the card uploads them several times as fast.
  load_mode: {values: [own, none], larger_than_card: true}
  # On several devices. `each` is every device alone.
  split: [own, layer, tensor, each]
  shares: [balanced, own]
  draft_device: [own, each]
  threads:
    values: [2, 4, 6, 8, 12, 16, own]
    larger_than_card: true
  parallel: {values: [1, 2, 4, 8, 16, users, own], several_users: true}
  kv_unified: {values: [off, on], several_users: true}
  cache_ram: {values: [2048, 8192, 16384, 32768, own], conversations: true}
  checkpoints: {values: [8, 32, own], conversations: true}
  checkpoint_step: {values: [256, 2048, own], conversations: true}
  slot_similarity: {values: [0.1, 0.5, 0.9, own], conversations: true}
