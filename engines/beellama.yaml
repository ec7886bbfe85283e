title: BeeLlama 0.1 and 0.2
extends: llama.cpp-mtp
detect: {rank: 40, words: [--spec-dflash-cross-ctx]}
bare_drafter: dflash  # any drafter is taken for DFlash, so a plain one cannot run
kv_types: [f32, f16, bf16, q8_0, q5_1, q5_0, q4_1, q4_0, iq4_nl, turbo4, turbo3, turbo2, turbo3_tcq, turbo2_tcq]
defaults: {--spec-draft-p-min: 0}
aliases: {--draft-max: --spec-draft-n-max, --draft-n-min: --spec-draft-n-min}
speculation:
  draft: null
  mtp: null
  dflash:
    type: dflash
    memory: [drafter_weights]  # its context is a small window, and it rolls back from a tape
    knobs:
      draft_max: --spec-draft-n-max
      draft_min: --spec-draft-n-min
      cross_context: --spec-dflash-cross-ctx
      adaptive_depth: --spec-dm-adaptive
    at_most: {cross_context: 4096}  # silently capped there
    defaults: {batch: 256, ubatch: 64}
    flags: {--kv-unified: "on"}  # with any speculation, a spare sequence would otherwise take half of the context
    cpu_flags: {--top-k: 0}  # with any other top-k, replies break off on a CPU
  # An empty draft aborts or hangs the server while the least draft length is 0.
  copyspec:
    type: copyspec
    knobs: {draft_max: --spec-draft-n-max}
    flags: &needed {--spec-draft-n-min: 1, --kv-unified: "on"}
  ngram-mod: {flags: *needed}
  ngram-simple: {flags: *needed}
  ngram-map-k: {flags: *needed}
  ngram-map-k4v: {flags: *needed, mirrors: {}}
