gpu: H100
nodes:
  - {trainer_gpus: 8}
  - {teachers: 1, policy_engines: 3}
  - {teachers: 1, policy_engines: 3}
trainer:
  tensor_parallel: 2
  sequence_parallel: true
  expert_parallel: 8
  context_parallel: 2  # without it, the first full 32k sample runs an 80 GB trainer out of memory
  tokens_per_gpu: 16384
  cpu_optimizer: true
policy: {tensor_parallel: 2, memory_fraction: 0.8}
teacher: {tensor_parallel: 2, memory_fraction: 0.5}  # prompt log-probabilities need the headroom
in_flight: 160
