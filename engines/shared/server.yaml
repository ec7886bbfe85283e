# What holds for llama-server in every dialect. Flags stand under their long names from flags.yaml.

# Decided at each launch. They are no part of a config, so they are neither stored nor exported.
launch_only: [--host, --port, --reuse-port, --verbose, --log-verbosity]
secret: [--api-key, --hf-token, --connect-code, --mcp-servers-json, --ui-config, --webui-config]

# A server with one of these cannot be tuned, and why.
refused:
  --embeddings: makes an embedding server, which generates no text
  --embd-gemma-default: makes an embedding server, which generates no text
  --reranking: makes a reranking server, which generates no text
  --spec-synth-len: accepts drafts by chance, so its text is invalid and its speed is made up
  --spec-synth-rates: accepts drafts by chance, so its text is invalid and its speed is made up

# Kept in a config, but left out of a trial: they would hide the log or the routes that a measurement needs,
# or write to the files of the user's own server.
muted:
  [--log-disable, --log-file, --log-colors, --log-prompts-dir, --api-prefix, --api-key-file, --ssl-key-file,
   --ssl-cert-file, --no-slots, --sleep-idle-seconds, --slot-save-path, --lookup-cache-dynamic, --path, --connect,
   --log-jsonl, --mcp-servers-json, --mcp-servers-config]

# Flags whose value is a file that the server reads.
files:
  [--model, --spec-draft-model, --mmproj, --lora, --control-vector, --chat-template-file, --grammar-file,
   --json-schema-file, --lookup-cache-static, --shard]

# Flags on which neither speed nor memory depends. A deployment may differ from its study in these.
costless:
  [--alias, --tags, --metrics, --props, --slots, --timeout, --threads-http, --offline, --perf, --no-perf, --warmup,
   --no-warmup, --check-tensors, --log-prefix, --no-log-prefix, --log-timestamps, --no-log-timestamps, --webui,
   --no-webui, --ui, --no-ui, --webui-config, --ui-config, --webui-config-file, --ui-config-file, --webui-mcp-proxy,
   --no-webui-mcp-proxy, --ui-mcp-proxy, --no-ui-mcp-proxy, --tools, --media-path, --seed, --reasoning-format,
   --no-log-jsonl, --cors-origins, --cors-methods, --cors-headers, --cors-credentials, --no-cors-credentials, --agent,
   --no-agent, --tools-runtime, --allow-unauthenticated-tools, --ui-mcp-proxy-allow-private-urls, --sse-ping-interval,
   --media-allow-private-urls]

# Flags that decide what the server writes. Speed depends on them only through the drafts that are accepted.
shapes_replies:
  [--temp, --top-k, --top-p, --min-p, --top-n-sigma, --typical-p, --samplers, --sampling-seq, --xtc-probability,
   --xtc-threshold, --repeat-last-n, --repeat-penalty, --presence-penalty, --frequency-penalty, --dry-multiplier,
   --dry-base, --dry-allowed-length, --dry-penalty-last-n, --dry-sequence-breaker, --adaptive-target, --adaptive-decay,
   --dynatemp-range, --dynatemp-exp, --mirostat, --mirostat-lr, --mirostat-ent, --logit-bias, --ignore-eos, --n-predict,
   --jinja, --no-jinja, --chat-template, --chat-template-file, --chat-template-kwargs, --reasoning, --reasoning-budget,
   --reasoning-budget-message, --grammar, --grammar-file, --json-schema, --json-schema-file, --reasoning-effort,
   --reasoning-preserve, --no-reasoning-preserve]

# Further flags that name files or folders, for an export to mount or to name: those that are read, and those written.
other_files:
  [--lora-scaled, --control-vector-scaled, --api-key-file, --ssl-key-file, --ssl-cert-file, --ui-config-file,
   --webui-config-file, --mcp-servers-config, --path, --media-path, --models-dir, --models-preset, --video-ffmpeg-dir]
written_files: [--slot-save-path, --lookup-cache-dynamic, --log-file, --log-prompts-dir]

# Flags that were renamed: each group says one thing in several dialects.
equivalents:
  - [--clear-idle, --cache-idle-slots]
  - [--no-clear-idle, --no-cache-idle-slots]
  - [--no-mmap, --load-mode none]
  - [--no-webui, --no-ui]
  - [--checkpoint-every-n-tokens, --checkpoint-min-step]
  - [--spec-dflash-max-slots, --dflash-max-slots]

# Switches that became the values of one flag. The first line whose switches are all on decides; null has no value.
merged:
  --load-mode:
    --direct-io --mlock: null
    --direct-io: dio
    --no-mmap --mlock: mlock
    --mlock: mmap+mlock
    --no-mmap: none
    --mmap: mmap
    "": auto

# Switches that add a type of speculation at its default settings.
presets: {--spec-default: ngram-mod, --spec-dflash-default: dflash}

# Flags that only some dialects have and that can go without a replacement.
droppable:
  [--clear-idle, --cache-idle-slots, --spec-draft-ctx-size, --spec-dm-controller, --spec-draft-replace, --defrag-thold,
   --checkpoint-every-n-tokens -1]

# What builds offer and the default space leaves out, and why. A flag with no reason is searched on request.
unsearched:
  ngram-cache: its drafts get worse from request to request
  draft-eagle3: this build lists it and cannot run it
  --spec-draft-n-ubatch: null

# Bits for each cached value, the block's scale included.
kv_bits:
  {f32: 32, f16: 16, bf16: 16, q8_0: 8.5, f8_e4m3: 8, q5_1: 6, q5_0: 5.5, q4_1: 5, q4_0: 4.5, iq4_nl: 4.5,
   turbo4: 4.125, turbo3_tcq: 3.25, turbo3: 3.125, turbo2_tcq: 2.25, turbo2: 2.125}

# A head's size must be a multiple of the cache type's block, or the server crashes.
kv_block: {q: 32, iq: 32, turbo: 128}

# Cache types that a model with latent attention cannot have.
kv_not_latent: [f8_e4m3]

# What --help would say, for an engine that is not at hand.
defaults:
  {--batch-size: 2048, --ubatch-size: 512, --cache-type-k: f16, --cache-type-v: f16, --spec-draft-n-max: 16,
   --spec-draft-n-min: 0, --draft-max: 16, --draft-n-min: 0, --spec-draft-p-min: 0.75, --spec-dflash-cross-ctx: 512,
   --spec-dm-adaptive: "true", --spec-ngram-mod-n-match: 24, --spec-ngram-mod-n-min: 48, --spec-ngram-mod-n-max: 64,
   --moe-cache-mib: 0, --moe-cache-cpu-share: 0.0, --cache-ram: 8192, --ctx-checkpoints: 32, --slot-prompt-similarity: 0.10,
   --spec-ngram-size-n: 12, --spec-ngram-size-m: 48, --spec-ngram-min-hits: 1,
   --spec-ngram-simple-size-n: 12, --spec-ngram-simple-size-m: 48, --spec-ngram-simple-min-hits: 1,
   --spec-ngram-map-k-size-n: 12, --spec-ngram-map-k-size-m: 48, --spec-ngram-map-k-min-hits: 1,
   --spec-ngram-map-k4v-size-n: 12, --spec-ngram-map-k4v-size-m: 48, --spec-ngram-map-k4v-min-hits: 1}

# Log text, as regular expressions, and what it means. The first entry that matches decides; exit codes say little,
# since a CUDA allocation that fails at load ends in a segmentation fault.
failures:
  - outcome: rejected-flag
    texts:
      - "error: invalid argument"
      - error while handling (argument|environment variable)
      - (V cache quantization|quantized V cache) requires flash_attn
      - requires Flash Attention
      - does not divide n_embd_head
      - SPLIT_MODE_TENSOR (not implemented|requires)
      - MoE cache (does not support|requires|is too small)
  - outcome: out-of-memory
    texts:
      - out of memory
      - failed to allocate
      - unable to allocate
      - insufficient memory
      - ErrorOutOfDeviceMemory
      - std::bad_alloc
  - outcome: wrong-model
    texts:
      - failed to open GGUF file
      - not within the file bounds
      - unknown model architecture
      - wrong number of tensors
      - missing tensor
      - invalid magic
      - failed to create MTP context
      - error loading model
  - outcome: crash
    texts: ["CUDA error", "GGML_ASSERT", "failed to remove sequence", "error while loading shared libraries"]

port_taken: couldn't bind HTTP server socket

# Errors that are about one request, not about the config.
request_errors: Failed to parse|requires --jinja|Jinja Exception|does not match the expected|input is not supported

# What a server that has loaded says of itself, as regular expressions. The target logs before its drafter.
log:
  # --fit first logs whole dry runs, with buffers that are never allocated and placements that it then drops.
  end_of_fitting: fitting params to free memory took
  buffer: '(\S+) +(model|KV|RS|compute|layer input|h_nextn|MoE cache)(?: buffer)? size = +([\d.]+) MiB'
  new_context: output buffer size
  host_device: CPU|AMX|\w+_Host
  no_gpu: no usable GPU found
  offloaded: offloaded (\d+)/(\d+) layers
  graph_splits: 'graph(?: splits|[^:\n]*: nodes = [\d /]+, splits) = (\d+)'
  batch: 'llama_context: n_batch += (\d+)'
  ubatch: 'llama_context: n_ubatch += (\d+)'
  slots: n_slots = (\d+)
  kv_types: 'K \((\w+)\):.*V \((\w+)\):'
  kv_replaced: KV cache falling back to \w+  # and its size line still names the type that was asked for
  no_expert_cache: MoE cache is disabled
  config_file: 'using config file: (.+)'
  speculation_type: adding speculative implementation '([\w-]+)'
  speculation_off:  # it says this and serves on
    - speculative decoding is not supported by multimodal
    - speculative decoding not supported
    - failed to initialize speculative decoding
    - failed to create (MTP|draft) context
    - draft model is not specified
  other_vocabulary: vocabs are not compatible  # older builds then translate tokens, newer ones do not speculate
