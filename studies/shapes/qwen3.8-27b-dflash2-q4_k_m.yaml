# incoai/Qwen3.8-27B-DFlash2-GGUF:Q4_K_M. The size is the file's, and the layers, the window and the block size are its
# config's, as other engines' ports give them. The heads and ffn_width are those of the DFlash drafter of Qwen3.6-27B,
# with which the weights come to this size at 4.7 bits. The *_mib figures are derived from the dimensions.
name: Qwen3.8-27B DFlash2 Q4_K_M
architecture: dflash
file_bytes: 1_143_006_752
layers: 5
trained_context: 262144
vocabulary: 248320
width: 5120
heads: 32
head_size: 128
ffn_width: 17408
weights_mib: 1079
output_mib: 144
layer_mib: [187]
ffn_mib: [150]
key_width: [1024]
value_width: [1024]
sliding: [true]
window: 2048
dflash_block_size: 8
target_layers: 5
tensor_stems: [enc, fc, output_norm, selector_hidden, selector_predecessor, selector_successor]
