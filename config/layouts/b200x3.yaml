# A whole node for the policy and for the one teacher.
extends: b200x2
nodes:
  - {trainer_gpus: 8}
  - {policy_engines: 4}
  - {teachers: 1}
teacher: {replicas: 8}
