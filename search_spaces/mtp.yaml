description: MTP depth, alone and behind an n-gram type, with batch sizes, cache types and context
knobs:
  speculation: [mtp, ngram-mod+mtp, ngram-simple+mtp]
  draft_max: {low: 1, high: 8}
  draft_p_min: [0, 0.5, 0.75]
  ngram_size: [12, 24]
  ngram_draft_max: [16, 32, 64]
  ngram_draft_min: [8, 48]
  ubatch: [64, 128, 256, 512, 1024, own]
  kv_type: [own, f16, q8_0, q4_0]
  context: [own, largest]
