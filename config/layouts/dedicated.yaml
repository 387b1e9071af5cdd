# Fireworks, paid by GPU time: one trainer, which also scores with the teachers, and one deployment that samples.
default_recipe: mopd-hosted
hosted:
  billing: gpu_time
  dedicated:
    training_shape: accounts/fireworks/trainingShapes/qwen3p6-35b-a3b-256k-lora
    gpu: B200
    trainer_gpus: 4  # the shape decides these counts; they are here for the price
    gpus_per_replica: 2
    replicas: 1
in_flight: 64  # SemiAnalysis drew rate limits with 256 on one replica
