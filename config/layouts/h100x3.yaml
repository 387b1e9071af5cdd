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
frameworks:  # as in each one's published runs. Half an H100 would leave a teacher 7 GiB beside its weights
  miles: {teacher: {memory_fraction: 0.8}}
  slime: {teacher: {memory_fraction: 0.8}}
  verl:  # with 160 in flight and 16,384 tokens a GPU, its published updates took twice as long
    trainer: {tokens_per_gpu: 32768}
    teacher: {memory_fraction: 0.8}
    in_flight: 256
