# This machine: its CPU, or one GPU that all roles share. For MFU and cost, name the GPU: --set layout.gpu=H100
default_recipe: mini
device: auto
trainer: {tokens_per_gpu: 1536}  # per micro-batch: on a CPU small ones pad less and stay in cache
