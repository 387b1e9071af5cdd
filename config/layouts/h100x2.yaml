# Room for one teacher only.
extends: h100x3
nodes:
  - {trainer_gpus: 8}
  - {teachers: 1, policy_engines: 3}
