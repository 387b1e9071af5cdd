# A dense student and a larger teacher, for one node of 8 GPUs. Geometry is only benchmarked: one node holds one teacher.
student:
  model: Qwen/Qwen3-8B
tasks:
  caesar_cipher:
    teacher: {model: Qwen/Qwen3-32B}
  simple_geometry:
    train: false
updates: 20
batch_prompts: 96  # 4, 6 and 8 trainer GPUs all divide it
checkpoint_every: 10
optimizer:
  lr: 1e-6
sampling:
  thinking: true
  context_tokens: 9216
  response_tokens: 8192
