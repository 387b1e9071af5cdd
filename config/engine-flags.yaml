# Every name that one of these versions' parsers takes, from tests/support/engine_flags.py. `no-NAME` goes with NAME.
vllm: >  # 0.25.1, 0.26.0 and 0.32.0
  -api-process-count -api-process-rank ac additional-config aggregate-engine-logging all2all-backend allow-credentials
  allow-deprecated-quantization allowed-headers allowed-local-media-path allowed-media-domains allowed-methods
  allowed-origins anthropic-disabled-thinking-effort api-key api-process-count api-process-rank api-server-count asc
  async-scheduling attention-backend attention-config aux-output-config block-size calculate-kv-scales cc chat-template
  chat-template-content-format code-revision cohere-format cohere-is-reasoning-model collect-detailed-traces
  compilation-config config config-format convert cp-kv-cache-interleave-size cpu-distributed-timeout-seconds
  cpu-offload-gb cpu-offload-params cudagraph-capture-sizes cudagraph-metrics custom-histogram-buckets
  data-parallel-address data-parallel-backend data-parallel-external-lb data-parallel-hybrid-lb
  data-parallel-multi-port-external-lb data-parallel-rank data-parallel-rpc-port data-parallel-size
  data-parallel-size-local data-parallel-start-rank data-parallel-supervisor-port dbo-decode-token-threshold
  dbo-prefill-token-threshold dc dcp dcp-comm-backend dcp-kv-cache-interleave-size dcp-q-replicate
  decode-context-parallel-size default-chat-template-kwargs default-mm-loras device-ids device-memory-utilization
  diffusion-config disable-access-log-for-endpoints disable-cascade-attn disable-chunked-mm-input
  disable-custom-all-reduce disable-fastapi-docs disable-hybrid-kv-cache-manager disable-log-stats
  disable-nccl-for-dp-synchronization disable-sliding-window disable-uvicorn-access-log distributed-executor-backend
  distributed-timeout-seconds download-dir dp dp-supervisor-probe-failure-threshold dp-supervisor-probe-interval-s
  dp-supervisor-probe-timeout-s dp-sync-interval dpa dpb dpe dph dpl dpm dpn dpp dpr dtype ec-manager-config
  ec-transfer-config elastic-ep-max-dp-size enable-auto-tool-choice enable-batch-sharded-sampling
  enable-bf16x3-router-gemm enable-chunked-prefill enable-cumem-allocator enable-dbo enable-elastic-ep
  enable-ep-weight-filter enable-eplb enable-expert-parallel enable-fault-tolerance enable-flash-late-interaction
  enable-flashinfer-autotune enable-force-include-usage enable-hc-sp enable-layerwise-nvtx-tracing enable-log-deltas
  enable-log-outputs enable-log-requests enable-logging-iteration-details enable-lora
  enable-mamba-cache-stochastic-rounding enable-mamba-shared-prefix-checkpoint enable-mfu-metrics
  enable-mixed-moe-lora-format enable-mm-embeds enable-mm-processor-stats enable-moe-shared-loras
  enable-nccl-comm-suspend enable-offline-docs enable-per-request-metrics enable-prefix-caching enable-prompt-embeds
  enable-prompt-tokens-details enable-request-id-headers enable-return-routed-experts enable-scale-out
  enable-server-load-tracking enable-shm-tensor-arena enable-sleep-mode enable-ssl-refresh
  enable-tokenizer-info-endpoint enable-tower-connector-lora enable-trace-replay enforce-eager engram-config ep
  eplb-config exclude-tools-when-tool-choice-none expert-placement-strategy fail-on-environ-validation
  fault-tolerance-config fingerprint-mode fingerprint-value fully-sharded-loras gdn-prefill-backend generation-config
  gpu-memory-utilization grpc grpc-port h h11-max-header-count h11-max-incomplete-event-size headless help
  hf-config-path hf-overrides hf-token host ignore-patterns interleave-mm-strings io-processor-plugin ir-op-priority
  jit-monitor-mode jit-monitor-verbose kda-decode-backend kda-prefill-backend kernel-config kv-cache-dtype
  kv-cache-dtype-skip-layers kv-cache-memory-bytes kv-cache-metrics kv-cache-metrics-sample kv-events-config
  kv-offloading-backend kv-offloading-size kv-sharing-fast-prefill kv-transfer-config language-model-only
  limit-mm-per-prompt linear-backend load-format log-config-file log-error-stack log-level logging-config
  logits-processors logprobs-mode long-prefill-token-threshold long-prefill-token-threshold-adaptive lora-dtype
  lora-modules lora-target-modules mamba-backend mamba-block-size mamba-cache-dtype mamba-cache-mode
  mamba-cache-philox-rounds mamba-config mamba-ssm-cache-dtype mamba-ssu-algorithm master-addr master-port max-cpu-loras
  max-cudagraph-capture-size max-log-len max-logprobs max-long-partial-prefills max-lora-cls-labels max-lora-rank
  max-loras max-model-len max-num-active-seqs max-num-batched-tokens max-num-partial-prefills max-num-queued-reqs
  max-num-queued-tokens max-num-scheduled-tokens max-num-seqs max-parallel-loading-workers media-io-kwargs middleware
  mm-device-do-normalize mm-encoder-attn-backend mm-encoder-attn-dtype mm-encoder-fp8-scale-path
  mm-encoder-fp8-scale-save-margin mm-encoder-fp8-scale-save-path mm-encoder-only mm-encoder-tp-mode mm-hasher-algorithm
  mm-ipc-gpu-memory-gb mm-processor-cache-gb mm-processor-cache-type mm-processor-device mm-processor-kwargs
  mm-shm-cache-max-object-size-mb mm-tensor-ipc model model-class-overrides model-impl model-loader-extra-config
  model-tag model-weights moe-backend n nnodes node-rank num-gpu-blocks-override numa-bind numa-bind-cpus
  numa-bind-nodes offload-backend offload-group-size offload-num-in-group offload-params offload-prefetch-step
  optimization-level otlp-traces-endpoint override-attention-dtype override-generation-config pcp
  per-request-spec-decode-metrics performance-mode pipeline-parallel-size pooler-config port pp
  prefill-context-parallel-size prefill-schedule-interval prefix-cache-retention-interval prefix-caching-hash-algo
  prefix-match-unit profiler-config pt-load-map-location q quantization quantization-config r ray-workers-use-nsight
  reasoning-config reasoning-parser reasoning-parser-plugin renderer-num-workers replayssm-buffer-len response-role
  return-sampling-mask return-tokens-as-token-ids revision root-path runner safetensors-load-strategy
  safetensors-prefetch-block-size safetensors-prefetch-num-threads sc scheduler-cls scheduler-reserve-full-isl
  scheduling-policy seed served-model-name show-hidden-metrics-for-version shutdown-timeout skip-mm-profiling
  skip-tokenizer-init sleep-mode-offload-cudagraph sleep-preserve-parameter-names sparse-indexer-topk-backend
  spec-method spec-model spec-tokens specialize-active-lora speculative-config sse-keep-alive-interval ssl-ca-certs
  ssl-cert-reqs ssl-certfile ssl-ciphers ssl-keyfile stream-interval structured-outputs-config swa-bounded-replay
  tensor-parallel-size tokenizer tokenizer-mode tokenizer-revision tokens-only tool-call-parser tool-parser-plugin
  tool-server tool-strict-level tp trust-remote-code trust-request-chat-template trust-request-mm-kwargs ubatch-size uds
  use-fp64-gumbel use-replayssm use-tqdm-on-load uvicorn-log-level video-pruning-method video-pruning-rate watermark
  watermark-config weight-transfer-config worker-cls worker-extension-cls
sglang: >  # 0.5.15.post1, 0.5.16 and 1.0.1
  abort-on-priority-when-disabled admin-api-key allow-auto-truncate allow-local-media-files allow-private-media-hosts
  allowed-local-media-paths allowed-media-domains api-key asr-max-buffer-seconds asr-max-concurrent-sessions
  attention-backend attention-context-parallel-size attention-data-parallel-size attn-cp-size attn-dp-size base-gpu-id
  batch-notify-size bf16-gemm-backend boundary-reduction bucket-e2e-request-latency bucket-inter-token-latency
  bucket-time-to-first-token c128-page-size chat-template checkpoint-engine-wait-weights-before-ready
  checkpoint-prepare-on-startup chunked-prefill-size collect-tokens-histogram completion-template config
  constrained-json-disable-any-whitespace constrained-json-max-whitespace-cnt constrained-json-whitespace-pattern
  context-bucket context-length cp-kv-layout cp-strategy cpu-offload-gb crash-dump-folder cuda-graph-backend-decode
  cuda-graph-backend-prefill cuda-graph-bs cuda-graph-bs-decode cuda-graph-bs-prefill cuda-graph-config
  cuda-graph-max-bs cuda-graph-max-bs-decode cuda-graph-max-bs-prefill cuda-graph-max-seq-len-prefill
  cuda-graph-persistence cuda-graph-persistence-config cuda-graph-prefill-max-context cuda-graph-tc-compiler
  custom-weight-loader data-parallel-size dcp-comm-backend dcp-replicate-q-proj dcp-size debug-cuda-graph
  debug-tensor-dump-input-file debug-tensor-dump-layers debug-tensor-dump-output-folder decode-attention-backend
  decode-context-parallel-size decode-log-interval decoupled-spec-bind-endpoint decoupled-spec-connect-endpoints
  decoupled-spec-rank decoupled-spec-role decrypted-config-file decrypted-draft-config-file deepep-config
  deepep-dispatcher-output-dtype deepep-mode deepep-v2-mode default-chat-template-kwargs default-priority-value
  delete-ckpt-after-loading dense-dwdp-size detokenizer-worker-num device device-lora-eviction-policy
  disable-aiter-allreduce-fusion-in-decode disable-aiter-allreduce-fusion-in-prefill disable-attn-tp-gather
  disable-chunked-prefix-cache disable-cuda-graph disable-cuda-graph-padding disable-custom-all-reduce
  disable-decode-cuda-graph disable-fast-image-processor disable-flashinfer-autotune
  disable-flashinfer-cutlass-moe-fp4-allgather disable-hybrid-swa-memory disable-multimodal disable-normalize-embedding
  disable-outlines-disk-cache disable-overlap-schedule disable-piecewise-cuda-graph disable-prefill-cuda-graph
  disable-priority-preemption disable-radix-cache disable-shared-experts-fusion disable-tokenizer-batch-decode
  disaggregation-bootstrap-port disaggregation-decode-allocation-policy disaggregation-decode-enable-offload-kvcache
  disaggregation-decode-enable-radix-cache disaggregation-decode-extra-slots disaggregation-decode-first-token-stream
  disaggregation-decode-host-receive-threshold disaggregation-decode-polling-interval
  disaggregation-decode-radix-cache-prompt-only disaggregation-decode-retraction-backup
  disaggregation-enable-kv-checksum disaggregation-ib-device disaggregation-max-top-logprobs-num disaggregation-mode
  disaggregation-transfer-backend dist-init-addr dist-timeout dllm-algorithm dllm-algorithm-config dllm-fdfo
  download-dir dp-size dsa-decode-backend dsa-paged-mqa-logits-backend dsa-prefill-backend dsa-prefill-cp-mode
  dsa-topk-backend dsa-triton-union dsv4-attn-backend dsv4-prefill-backend dtype dwdp-size
  dynamic-batch-tokenizer-batch-size dynamic-batch-tokenizer-batch-timeout elastic-ep-backend elastic-ep-initial-size
  elastic-ep-join-mode elastic-ep-join-rank-offset elastic-ep-rejoin elastic-ep-retiree-lifecycle
  elastic-ep-reuse-cuda-graph elastic-ep-scale-timeout enable-adaptive-dispatch-to-encoder enable-aiter-allreduce-fusion
  enable-amd-monokernel enable-attn-tp-input-scattered enable-breakable-cuda-graph enable-broadcast-mm-inputs-process
  enable-cache-report enable-cp-decode-attn-tp enable-cudagraph-gc enable-custom-logit-processor
  enable-decoder-swa-bounded-replay enable-deepep-waterfill enable-deepseek-v4-fp4-indexer enable-dense-mlp-attn-tp
  enable-deterministic-inference enable-dp-attention enable-dp-attention-local-control-broadcast enable-dp-lm-head
  enable-draft-weights-cpu-backup enable-dsa-cache-layer-split enable-dsa-fp4-indexer enable-dsa-fused-indexer
  enable-dsa-prefill-context-parallel enable-dynamic-batch-tokenizer enable-dynamic-chunking
  enable-elastic-expert-backup enable-encoder-swa-bounded-replay enable-eplb enable-expert-distribution-metrics
  enable-flashindexer enable-flashinfer-allreduce-fusion enable-flashmla-prefill-token-packing enable-flexkv
  enable-forward-pass-metrics enable-fp32-lm-head enable-fp4-indexer enable-fused-moe-sum-all-reduce
  enable-fused-qk-norm-rope enable-gdn-replayssm-spec enable-hi-engram enable-hicache enable-hierarchical-cache
  enable-hisparse enable-http-worker-reuseport enable-http2 enable-int8-mamba-checkpoint enable-kv-cache-sharding
  enable-layernorm-sp enable-layerwise-nvtx-marker enable-lean-attention enable-linear-replayssm
  enable-linear-replayssm-spec enable-linker-mla-dedup enable-lmcache enable-lora enable-lora-overlap-loading
  enable-mamba-cache-stochastic-rounding enable-megamoe-for-layernorm-sp enable-memory-saver enable-metrics
  enable-metrics-for-all-schedulers enable-mfu-metrics enable-mis enable-mixed-chunk enable-mm-global-cache
  enable-mscclpp enable-multi-layer-eagle enable-multimodal enable-nccl-nvls enable-nsa-prefill-context-parallel
  enable-nvidia-megakernel enable-p2p-check enable-page-major-kv-layout enable-paged-experts enable-pd-role-switch
  enable-pdmux enable-precise-embedding-interpolation enable-prefill-context-parallel enable-prefill-cp
  enable-prefill-delayer enable-prefill-weight-versions enable-prefix-mm-cache enable-priority-scheduling
  enable-profile-cuda-graph enable-quant-communications enable-request-time-stats-logging enable-response-store
  enable-return-aux-hidden-states enable-return-hidden-states enable-return-indexer-topk enable-return-routed-experts
  enable-rocm-allreduce-fusion enable-scattered-sconv enable-session-radix-cache enable-shared-experts-attn-tp
  enable-single-batch-overlap enable-ssl-refresh enable-streaming-session enable-strict-thinking enable-symm-mem
  enable-tf32-matmul enable-token-space-processor enable-tokenizer-batch-encode enable-torch-compile
  enable-torch-compile-debug-mode enable-torch-symm-mem enable-tp-lm-head-all-to-all enable-trace
  enable-two-batch-overlap enable-uniboost-gamma-ada enable-unified-cache-external-linker enable-unified-memory
  enable-w4a4-mxfp4-megamoe enable-waterfill enable-watermark enable-weights-cpu-backup encoder-bootstrap-port
  encoder-only encoder-register-urls encoder-transfer-backend encoder-urls enforce-disable-flashinfer-allreduce-fusion
  enforce-piecewise-cuda-graph enforce-shared-experts-fusion engine-info-bootstrap-port engram-config ep
  ep-dispatch-algorithm ep-join-mode ep-join-rank-offset ep-num-redundant-experts ep-size eplb-algorithm
  eplb-min-rebalancing-utilization-threshold eplb-rebalance-layers-per-chunk eplb-rebalance-num-iterations
  expert-balancedness-report-mode expert-distribution-recorder-buffer-size expert-distribution-recorder-mode
  expert-parallel-size experts-shared-outer-loras export-metrics-to-file export-metrics-to-file-dir extra-metric-labels
  fastapi-root-path file-storage-path flashinfer-a2a-dispatch-type flashinfer-allreduce-fusion-backend
  flashinfer-autotune-skip-ops flashinfer-mla-disable-ragged flashinfer-mxfp4-moe-precision flexkv-config-file
  forward-hooks forward-pass-metrics-ipc-name forward-pass-metrics-worker-id fp4-gemm-backend fp4-gemm-runner-backend
  fp8-gemm-backend fp8-gemm-runner-backend fuseep-mode gated-launch-port gc-freeze-on-idle-secs gc-threshold
  gc-warning-threshold-secs generation-tokens-buckets gpu-id-step grammar-backend grpc-http-sidecar-port grpc-mode
  grpc-port grpc-response-timeout-secs h help hf-chat-template-name hi-engram-config hicache-host-memory-fraction
  hicache-host-memory-mode hicache-io-backend hicache-mem-layout hicache-ratio hicache-size hicache-storage-backend
  hicache-storage-backend-extra-config hicache-storage-head-partition hicache-storage-key-scheme
  hicache-storage-layer-partition hicache-storage-prefetch-policy hicache-storage-prefetch-retry-max-attempts
  hicache-storage-prefetch-retry-poll-interval hicache-write-policy hierarchical-sparse-attention-extra-config
  hisparse-config host http2-initial-connection-window-size http2-max-concurrent-streams hybrid-cache-checkpoints-level
  image-processor-backend incremental-streaming-output indexer-kv-cache-dtype init-expert-location
  inkling2-loop-num-passes inkling2-loop-share-cache inkling2-tool-call-author-name-mode int8-mamba-ckpt-size
  is-embedding json-model-override-args kda-dwdp-size keep-mm-feature-on-device kt-cpuinfer
  kt-max-deferred-experts-per-token kt-method kt-num-gpu-experts kt-threadpool-count kt-weight-path kv-cache-dtype
  kv-canary kv-canary-real-data kv-canary-sweep-interval kv-events-config language-model-only language-only
  layernorm-sp-min-tokens limit-mm-data-per-request linear-attn-backend linear-attn-decode-backend
  linear-attn-prefill-backend linear-attn-verify-backend linear-replayssm-cache-len lm-head-vp-size lmcache-config-file
  load-balance-method load-format load-publish-endpoint load-snapshot-publish-interval log-level log-level-http
  log-requests log-requests-format log-requests-level log-requests-target log-schedule-decisions lora-backend
  lora-drain-wait-threshold lora-eviction-policy lora-paths lora-strict-loading lora-target-modules
  lora-use-virtual-experts mamba-backend mamba-cache-philox-rounds mamba-full-memory-ratio mamba-max-states-per-path
  mamba-radix-cache-strategy mamba-scheduler-strategy mamba-ssm-dtype mamba-track-interval max-device-loras max-ep-size
  max-host-loras max-loaded-loras max-lora-chunk-size max-lora-rank max-loras-per-batch max-mamba-cache-size
  max-prefill-tokens max-queued-requests max-running-requests max-running-requests-cap max-total-tokens
  media-url-max-file-size-mb media-url-timeout mem-fraction-static min-free-slots-delay mlx-enable-sampling
  mm-attention-backend mm-enable-dp-encoder mm-feature-transport mm-global-cache-backend mm-io-worker-num
  mm-preprocess-cache-size-mb mm-process-config mm-processor-worker-num model model-checksum model-config-parser
  model-impl model-loader-extra-config model-path modelexpress-config modelopt-checkpoint-restore-path
  modelopt-checkpoint-save-path modelopt-export-path modelopt-quant moe-a2a-backend moe-ascend-ops-config
  moe-data-parallel-size moe-dense-tp-size moe-dp-size moe-runner-backend monokernel-backend mooncake-ib-device
  msprobe-dump-config nccl-init-addr nccl-port nnodes node-rank nsa-decode-backend nsa-prefill-backend
  nsa-prefill-cp-mode num-continuous-decode-steps num-reserved-decode-tokens numa-node offload-group-size offload-mode
  offload-num-in-group offload-prefetch-step optimistic-prefill-attempts optimistic-prefill-retries otlp-service-name
  otlp-traces-endpoint page-size paged-experts-enable-disk paged-experts-host-memory-gb paged-experts-num-resident
  pdmux-config-path piecewise-cuda-graph-compiler piecewise-cuda-graph-max-tokens piecewise-cuda-graph-tokens
  pipeline-parallel-size ple-offload-backend ple-offload-dir ple-offload-embedding port pp-async-batch-depth
  pp-max-micro-batch-size pp-size pre-warm-nccl preferred-sampling-params prefill-attention-backend prefill-cp-mode
  prefill-decode-interval prefill-decode-interval-min-bs prefill-delayer-fill-ratio
  prefill-delayer-forward-passes-buckets prefill-delayer-kv-high-watermark prefill-delayer-max-delay-ms
  prefill-delayer-max-delay-passes prefill-delayer-mode prefill-delayer-queue-min-ratio prefill-delayer-stall-ticks
  prefill-delayer-token-usage-low-watermark prefill-delayer-ttft-ticks prefill-delayer-wait-seconds-buckets
  prefill-kv-cache-dequant-dtype prefill-max-requests prefill-only-disable-kv-cache prefill-round-robin-balance
  priority-scheduling-preemption-threshold prompt-tokens-buckets qsa-indexer-dtype quantization quantization-param-path
  quantize-and-serve radix-cache-backend radix-eviction-policy radix-eviction-policy-config random-seed reasoning-parser
  remote-instance-weight-loader-backend remote-instance-weight-loader-seed-instance-ip
  remote-instance-weight-loader-seed-instance-service-port remote-instance-weight-loader-send-weights-group-ports
  remote-instance-weight-loader-start-seed-via-transfer-engine retraction-policy return-aux-hidden-state-layer-ids
  return-hidden-states-mode return-input-ids return-output-ids revision rl-on-policy-target rl-quant-profile
  sampling-backend sampling-defaults sampling-mask-max-tokens schedule-conservativeness
  schedule-low-priority-values-first schedule-policy scheduler-recv-interval served-model-name shared-experts-dwdp-size
  shared-experts-tp-size shortest-prefill-aging-factor show-time-cost sidecar sidecar-args skip-server-warmup
  skip-tokenizer-init sleep-on-idle sm-group-num smg-grpc-mode smg-http-sidecar-port soft-watchdog-timeout
  spec-trace-dir speculative-accept-threshold-acc speculative-accept-threshold-single speculative-adaptive
  speculative-adaptive-config speculative-algorithm speculative-attention-mode speculative-dflash-block-size
  speculative-dflash-draft-window-size speculative-dfly-block-size speculative-domino-candidate-pool-size
  speculative-draft-attention-backend speculative-draft-kv-cache-dtype speculative-draft-load-format
  speculative-draft-model speculative-draft-model-path speculative-draft-model-quantization
  speculative-draft-model-revision speculative-draft-sink-size speculative-draft-window-size
  speculative-dsa-topk-backend speculative-dspark-align-verify-tokens-to-graph-tier speculative-dspark-block-size
  speculative-dspark-confidence-sts-path speculative-dspark-lm-head-dtype speculative-dspark-sps-table-path
  speculative-eagle-topk speculative-enable-w4a4-mxfp4-megamoe speculative-moe-a2a-backend
  speculative-moe-runner-backend speculative-ngram-capacity speculative-ngram-external-corpus-max-tokens
  speculative-ngram-external-corpus-path speculative-ngram-external-sam-budget speculative-ngram-match-type
  speculative-ngram-max-bfs-breadth speculative-ngram-max-trie-depth speculative-ngram-min-bfs-breadth
  speculative-num-draft-tokens speculative-num-steps speculative-skip-dp-mlp-sync speculative-token-map
  speculative-use-block-verification speculative-use-rejection-sampling ssl-ca-certs ssl-certfile ssl-keyfile
  ssl-keyfile-password startup-weight-load-mode stream-interval stream-output stream-response-default-include-usage
  strip-thinking-cache swa-full-tokens-ratio swa-prefix-tails tbo-token-distribution-threshold tensor-parallel-size
  tokenizer-backend tokenizer-metrics-allowed-custom-labels tokenizer-metrics-custom-labels-header tokenizer-mode
  tokenizer-path tokenizer-worker-num tool-call-parser tool-server torch-compile-max-bs torchao-config tp-size
  trace-modules training-free-loop triton-attention-num-kv-splits triton-attention-reduce-in-fp32
  triton-attention-split-tile-size trust-mm-content-hashes trust-remote-code trust-request-chat-template uniboost-gamma
  unified-cache-external-linker-backend unified-cache-external-linker-config uno-lora-path uocr-doc-page-window
  uocr-doc-split uocr-max-page-tokens use-ray uvicorn-access-log-exclude-prefixes warmups watchdog-timeout
  watermark-algorithm watermark-config weight-cache-mode weight-cache-socket weight-cache-timeout weight-cache-transport
  weight-loader-disable-mmap weight-loader-drop-cache-after-load weight-loader-prefetch-checkpoints
  weight-loader-prefetch-num-threads weight-version
