# The whole experiment in miniature, for a CPU. The base and both teachers are trained on first use.
seed: 0
student:
  model: miniature:base
tasks:
  caesar_cipher:
    options: {delimiter: " ", min_words: 1, max_words: 1, min_rotation: 3, max_rotation: 3}
    answer_pattern: "[A-Z]{1,8}"
    draws: 30000
    teacher: {model: "miniature:caesar_cipher"}
  simple_geometry:
    options: {min_sides: 3, max_sides: 3, min_angle: 10, max_angle: 49}
    draws: 12000
    teacher: {model: "miniature:simple_geometry"}
data:
  split: by_content  # no word or pair of angles in dev or heldout is ever trained on
  unseen_share: 0.2
  system_prompt: null
updates: 600
batch_prompts: 128
max_policy_lag: 1
checkpoint_every: 200
optimizer:
  lr: 1e-3  # geometry collapses at 3e-3
  schedule: hold_then_decay
  warmup_updates: 10
  betas: [0.9, 0.98]
sampling:
  context_tokens: 128
  response_tokens: 15
