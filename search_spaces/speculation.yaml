description: Speculation alone; batch sizes, cache type and context stay as they are
knobs:
  speculation:
    [none, mtp, dflash, eagle3, draft, ngram-mod, ngram-simple, ngram-map-k, ngram-map-k4v, copyspec,
     ngram-mod+mtp, ngram-mod+dflash, ngram-mod+eagle3, ngram-mod+draft,
     ngram-simple+mtp, ngram-simple+dflash, ngram-simple+eagle3, ngram-simple+draft, own]
  draft_max: [1, 2, 3, 4, 5, 6, 8, 12, 16, own]
  draft_p_min: [0, 0.5, 0.75, 0.9]
  draft_sampling: [greedy, probabilistic]
  cross_context: [256, 512, 1024, 2048, 4096, own]
  adaptive_depth: [off, on]
  ngram_size: [3, 4, 6, 8, 12, 16, 24, own]
  ngram_draft_max: [4, 8, 16, 32, 48, 64, own]
  ngram_draft_min: [1, 8, 48]
