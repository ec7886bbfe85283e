title: Upstream llama.cpp from b9131
detect: {rank: 10, words: [draft-simple]}
chains: true
bare_drafter: draft
launch_flags: [-lv, 4]  # buffer sizes are not logged below this level
kv_types: [f32, f16, bf16, q8_0, q5_1, q5_0, q4_1, q4_0, iq4_nl]
speculation:
  draft:
    type: draft-simple
    knobs: {draft_max: --spec-draft-n-max, draft_min: --spec-draft-n-min, draft_p_min: --spec-draft-p-min}
  mtp:
    type: draft-mtp
    knobs: {draft_max: --spec-draft-n-max, draft_min: --spec-draft-n-min}  # b9222's MTP ignores p-min
  dflash:
    type: draft-dflash
    knobs: {draft_max: --spec-draft-n-max, draft_min: --spec-draft-n-min, draft_p_min: --spec-draft-p-min}
  ngram-mod:
    type: ngram-mod
    knobs:
      ngram_size: --spec-ngram-mod-n-match
      ngram_draft_max: --spec-ngram-mod-n-max
      ngram_draft_min: --spec-ngram-mod-n-min
  ngram-simple:
    type: ngram-simple
    knobs: {ngram_size: --spec-ngram-simple-size-n, ngram_draft_max: --spec-ngram-simple-size-m}
  ngram-map-k:
    type: ngram-map-k
    knobs: {ngram_size: --spec-ngram-map-k-size-n, ngram_draft_max: --spec-ngram-map-k-size-m}
  ngram-map-k4v:
    type: ngram-map-k4v
    knobs:
      ngram_size: --spec-ngram-map-k4v-size-n
      ngram_draft_max: --spec-ngram-map-k4v-size-m
      ngram_min_hits: --spec-ngram-map-k4v-min-hits
    # b9222 obeys the map-k flags in place of these, and --help does not tell it from a later build: write both.
    mirrors:
      ngram_size: --spec-ngram-map-k-size-n
      ngram_draft_max: --spec-ngram-map-k-size-m
      ngram_min_hits: --spec-ngram-map-k-min-hits
