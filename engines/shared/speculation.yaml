# What a type of this name is in every dialect that has it. An engine's file adds its flags, and may change any of this.
draft:
  family: sequential
  drafter: {}
  memory: [drafter_weights, drafter_cache]
mtp:
  family: sequential
  drafter: {mtp_head: true, architectures: [gemma4-assistant]}
  memory: [drafter_weights, head_cache, rollback_states]
  rolls_back: true
eagle3:
  family: sequential
  drafter: {architectures: [eagle3]}
  memory: &with_states [drafter_weights, drafter_cache, rollback_states]
  rolls_back: true
dflash: &block
  family: block
  drafter: {architectures: [dflash, dflash-draft]}
  memory: *with_states
  rolls_back: true
  depth: block-1
dspark:
  <<: *block
  variant_of: dflash
  drafter: {architectures: [dflash], tensor: markov_w1}
  depth: block
  needs_tensor: {draft_p_min: conf_proj}
dflash2:
  <<: *block
  variant_of: dflash
  drafter: {architectures: [dflash], tensor: selector_hidden}
lilicorr:
  <<: *block
  variant_of: dflash
  drafter: {architectures: [dflash], tensor: lilicorr}
copyspec: {family: lookup}
ngram-mod: {family: lookup, ngram: {rule: mod, reset_streak: 3, reset_share: 0.5}}
ngram-simple: {family: lookup, ngram: {rule: simple}}
ngram-map-k: {family: lookup, ngram: {rule: map-k}}
ngram-map-k4v: {family: lookup, ngram: {rule: map-k4v}}
