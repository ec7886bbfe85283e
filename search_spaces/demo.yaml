description: Short drafts only, so that a few trials fit into minutes on one core
knobs:
  speculation: [none, draft, ngram-mod]
  draft_max: [2, 3]
  ngram_size: [3, 6]
  ngram_draft_max: [4, 8]
  ngram_draft_min: [1]
