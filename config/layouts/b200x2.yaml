gpu: B200
nodes:
  - {trainer_gpus: 8}
  - {teachers: 2, policy_engines: 3}
trainer: {expert_parallel: 8, tokens_per_gpu: 32768}
policy: {tensor_parallel: 2, memory_fraction: 0.8}
teacher: {tensor_parallel: 1, memory_fraction: 0.5}  # prompt log-probabilities need the headroom
in_flight: 256
frameworks:  # as in each one's published runs
  miles: {policy: {memory_fraction: 0.65}, teacher: {memory_fraction: 0.8}}
  slime: {policy: {memory_fraction: 0.65}, teacher: {memory_fraction: 0.8}}
  verl: {teacher: {memory_fraction: 0.8}}
