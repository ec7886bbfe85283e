title: Upstream llama.cpp before b8955
detect: {rank: 0, words: [--draft-max]}
bare_drafter: draft
kv_types: [f32, f16, bf16, q8_0, q5_1, q5_0, q4_1, q4_0, iq4_nl]
spellings:
  --spec-draft-model: --model-draft
  --spec-draft-p-min: --draft-p-min
  --spec-draft-ngl: --n-gpu-layers-draft
  --draft-n-min: --draft-min
speculation:
  draft:  # has no type: a drafter switches it on
    knobs: {draft_max: --draft-max, draft_min: --draft-n-min, draft_p_min: --spec-draft-p-min}
  ngram-mod:
    type: ngram-mod
    knobs: {ngram_size: --spec-ngram-size-n, ngram_draft_max: --draft-max, ngram_draft_min: --draft-n-min}
  ngram-simple:
    type: ngram-simple
    knobs: {ngram_size: --spec-ngram-size-n, ngram_draft_max: --spec-ngram-size-m}
    mirrors: {ngram_draft_max: --draft-max}  # which cuts every draft
  ngram-map-k:
    type: ngram-map-k
    knobs: {ngram_size: --spec-ngram-size-n, ngram_draft_max: --spec-ngram-size-m}
    mirrors: {ngram_draft_max: --draft-max}
  ngram-map-k4v:
    type: ngram-map-k4v
    knobs: {ngram_size: --spec-ngram-size-n, ngram_draft_max: --spec-ngram-size-m, ngram_min_hits: --spec-ngram-min-hits}
    mirrors: {ngram_draft_max: --draft-max}
