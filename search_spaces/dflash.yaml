description: DFlash depth, cross-context and adaptive control, with turbo cache types
knobs:
  speculation: [dflash]
  draft_max: [2, 4, 6, 8, 12, 15]
  draft_p_min: [0, 0.5, 0.75]
  cross_context: [256, 512, 1024, 2048, 4096]
  adaptive_depth: [off, on]
  ubatch: [64, 128, 256, 512, own]
  kv_type: [own, q8_0, turbo4, turbo3, turbo2]
  context: [own, largest]
