title: Upstream llama.cpp with backend sampling of drafts, before 0.9
extends: llama.cpp
succeeds: llama.cpp
detect: {rank: 15, words: [draft-simple, --spec-draft-backend-sampling]}
speculation:
  mtp:  # obeys p-min from b9235
    knobs: {draft_max: --spec-draft-n-max, draft_min: --spec-draft-n-min, draft_p_min: --spec-draft-p-min}
