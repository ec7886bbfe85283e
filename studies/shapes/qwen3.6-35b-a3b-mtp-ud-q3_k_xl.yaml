# unsloth/Qwen3.6-35B-A3B-MTP-GGUF:UD-Q3_K_XL. The dimensions are from public start-up logs and the size is the file's,
# as a user lists it. How the weights divide among embedding, output, layers, experts and the head is an estimate.
name: Qwen3.6-35B-A3B MTP UD-Q3_K_XL
architecture: qwen35moe
file_bytes: 17_227_569_440
layers: 40
trained_context: 262144
vocabulary: 248320
width: 2048
heads: 16
head_size: 256
ffn_width: 4096
weights_mib: 16419
embedding_mib: 515
output_mib: 398
layer_mib: [378.2]
experts_mib: [339.1]
key_width: [0, 0, 0, 512]
value_width: [0, 0, 0, 512]
state_mib: [2.09375, 2.09375, 2.09375, 0]
mtp_layers: 1
mtp_mib: 378
