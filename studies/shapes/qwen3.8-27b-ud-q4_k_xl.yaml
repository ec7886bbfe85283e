# unsloth/Qwen3.8-27B-GGUF:UD-Q4_K_XL. The dimensions are those of the model's config.json, and key_width and state_mib
# are derived from them. The size is the file's, as users list it. How it divides among the other *_mib is an estimate.
name: Qwen3.8-27B UD-Q4_K_XL
architecture: qwen35
file_bytes: 17_559_178_144
layers: 64
trained_context: 262144
vocabulary: 248320
width: 5120
heads: 24
head_size: 256
ffn_width: 17408
weights_mib: 16735
embedding_mib: 682
output_mib: 995
layer_mib: [230.05]
ffn_mib: [159]
key_width: [0, 0, 0, 1024]
value_width: [0, 0, 0, 1024]
state_mib: [3.1171875, 3.1171875, 3.1171875, 0]
mtp_layers: 1
mtp_mib: 335
