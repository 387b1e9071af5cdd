# Real models on a CPU, in minutes. Extend it with tasks of your own, which take the place of help_desk.
student:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
example_tasks: true
tasks:
  help_desk:
    file: smol.jsonl  # written by a language model
    verifier: none
    teacher: {model: HuggingFaceTB/SmolLM2-360M-Instruct}
data:
  dev_size: 32
  heldout_size: 32
updates: 8
batch_prompts: 12  # one to four tasks share it equally
max_policy_lag: 0  # each role then has all the cores in its turn
checkpoint_every: 100
optimizer:
  lr: 5e-5
  schedule: hold_then_decay
sampling:
  thinking: false
  context_tokens: 2048
  response_tokens: 16
benchmark:
  samples: 3
