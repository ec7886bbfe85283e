# What llama-server takes from around its command line.

# The variables that the engine or a GPU runtime reads, as regular expressions. Only these are shown, stored and
# exported, and only if they hold no secret. A trial gets a deployment's other variables unseen.
variables:
  - LLAMA_(ARG|LOG|DFLASH|MOE|SERVER|SPEC)_\w+
  - LLAMA_\w+_(DISABLE|DEBUG)
  - LLAMA_(CACHE|CHAT_TEMPLATE_KWARGS|MEDIA_MARKER|OFFLINE|SET_ROWS|TRACE)
  - (GGML|MTMD|TURBO)_\w+
  - HF_(HOME|HUB_CACHE|ENDPOINT)|HUGGINGFACE_HUB_CACHE|MODEL_ENDPOINT|XDG_CACHE_HOME
  - (CUDA|CUBLAS|NCCL|__NV|__GL)_\w+
  - NVIDIA_(VISIBLE_DEVICES|DRIVER_CAPABILITIES|DISABLE_REQUIRE|TF32_OVERRIDE)
  - (HIP|HSA|ROCR|ROCM|ROCBLAS|HIPBLASLT)_\w+|GPU_MAX_HW_QUEUES|AMD_VULKAN_ICD
  - (RADV|MESA)_\w+|VK_(ICD_FILENAMES|DRIVER_FILES|LOADER_\w+)
  - (ONEAPI|SYCL|ZE|ZES|UR_L0)_\w+
  - (OMP|GOMP|KMP|MKL|OPENBLAS|BLIS|MALLOC)_\w+
  - (LD|DYLD)_LIBRARY_PATH|LD_PRELOAD

# What the server logs, also before its --help, of each config.ini that it applies, and of a key there that it lacks.
config_file: 'using config file: (.+)'
ignored_key: ignoring option '.+

# Keys of a preset that are the router's own, and flags of the router that its models do not get.
router_keys: [version, load-on-startup, stop-timeout, dedup-cache-models]
router_flags: --(models-.*|no-models-autoload|host|port|alias|model|shard|mmproj|hf-repo|api-key.*|ssl-.*|connect.*|mcp-servers-.*)

# A drafter that a repository ships beside its model: the word in its file's name, and the values of --spec-type that
# fetch it. With -hfd and no type, the first that the repository has is taken, and its first type with it.
sidecars:
  mtp-: [draft-mtp]
  dspark-: [draft-dspark]
  dflash-: [draft-dflash, draft-dflash2, draft-lilicorr]
  eagle3-: [draft-eagle3]
