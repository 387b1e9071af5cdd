# A whole node for the policy and for each teacher.
extends: b200x3
nodes:
  - {trainer_gpus: 8}
  - {policy_engines: 4}
  - {teachers: 1}
  - {teachers: 1}
