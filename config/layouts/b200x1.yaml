# One node, for a student of about 8B and one teacher of up to about 32B, which fits on one GPU.
default_recipe: qwen3-8b
gpu: B200
nodes:
  - {trainer_gpus: 4, teachers: 1, policy_engines: 2}
trainer: {tokens_per_gpu: 32768}
policy: {tensor_parallel: 1, memory_fraction: 0.8}
teacher:
  tensor_parallel: 1
  replicas: 2  # with one, `colocate` would pool 7 GPUs, which divide no usual batch
  memory_fraction: 0.7  # prompt log-probabilities need the headroom
in_flight: 256
