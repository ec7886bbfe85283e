title: The buun fork (May 2026)
extends: llama.cpp-mtp
detect: {rank: 30, words: [--dflash-max-slots, copyspec]}
kv_types: [f32, f16, bf16, q8_0, q5_1, q5_0, q4_1, q4_0, iq4_nl, turbo4, turbo3, turbo2, turbo3_tcq, turbo2_tcq]
kv_bits: {turbo3: 3.5, turbo2: 2.5}
# This fork keeps two draft lengths. --draft-max sets both; --spec-draft-n-max sets only one.
speculation:
  mtp: {mirrors: {draft_max: --draft-max}}
  dflash:
    type: dflash
    memory: [drafter_weights]  # its context is a small window, and it rolls back from a tape
    knobs: {draft_max: --draft-max}
    defaults: {batch: 256, ubatch: 64}
  copyspec:
    type: copyspec
    knobs: {draft_max: --draft-max}
