# Multi-teacher on-policy distillation of Qwen3.6-35B-A3B, as in SemiAnalysis's OPD benchmark.
seed: 0
student:
  model: Qwen/Qwen3.6-35B-A3B
  revision: 995ad96eacd98c81ed38be0c5b274b04031597b0
  active_parameters: 3.0e9
tasks:
  caesar_cipher:
    teacher:
      model: semianalysisai/Qwen3.6-35B-A3B-caesar-cipher-GRPO-20260924
      revision: dfedf677a5bf08a451733ec48c845c2661a6ab14
  simple_geometry:
    teacher:
      model: semianalysisai/Qwen3.6-35B-A3B-simple-geometry-GRPO-20260925
      revision: 679d4b66018c03249a3bfd0ecca3195ed9cd0e0d
data:
  split: by_seed
  train_seed: 20000
  train_size: 7788
  dev_seed: 10000
  dev_size: 128
  system_prompt: default
updates: 20
batch_prompts: 128
samples_per_prompt: 1
max_policy_lag: 1
checkpoint_every: 10
optimizer:
  lr: 1e-6
  schedule: constant
  betas: [0.9, 0.999]
  eps: 1e-8
  weight_decay: 0
  clip_grad_norm: 1.0
  master_weights: fp32  # bf16 cannot hold a step of 1e-6
sampling:
  thinking: true
  temperature: 1
  top_p: 1
  top_k: null
  context_tokens: 32768
  response_tokens: 30720
benchmark:
  split: dev
  samples: 8
