description: Batch sizes, cache types, context and placement; speculation stays as it is
knobs:
  batch: [512, 2048, own]
  ubatch: [64, 128, 256, 512, 1024, 2048, own]
  kv_type: [own, f16, q8_0, f8_e4m3, q4_0, turbo4, turbo3, turbo2]
  context: [own, largest]
  placement:
    values: [own, experts, ffn, layers, fit]
    larger_than_card: true
  threads:
    values: [2, 4, 6, 8, 12, 16, own]
    larger_than_card: true
