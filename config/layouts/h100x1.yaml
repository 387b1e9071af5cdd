# One node, for a student of about 8B and one teacher of up to about 32B.
default_recipe: qwen3-8b
gpu: H100
nodes:
  - {trainer_gpus: 4, teachers: 1, policy_engines: 2}
trainer: {tensor_parallel: 2, sequence_parallel: true, tokens_per_gpu: 16384}
policy: {tensor_parallel: 1, memory_fraction: 0.8}
teacher: {tensor_parallel: 2, memory_fraction: 0.7}  # 32B takes 31 GiB of each GPU; log-probabilities need headroom
in_flight: 128
frameworks:  # Megatron keeps whole weights and fp32 gradients on each pair of GPUs, which leaves less for a micro-batch
  miles: {trainer: {tokens_per_gpu: 10240}}
  slime: {trainer: {tokens_per_gpu: 10240}}
  nemo-rl: {trainer: {tokens_per_gpu: 10240}}
