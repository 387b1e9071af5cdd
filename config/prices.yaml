# List prices of the hosted services, in USD per million tokens and per GPU-hour. They change: check them before a large
# run, and lay your own over them with hosted.prices in the site file. Models go by their name on the Hugging Face hub.
tinker:
  models:
    Qwen/Qwen3.6-35B-A3B:  # 64K context
      prices: {prefill: 0.45, sample: 1.335, train: 1.177, as_of: 2026-10-20}
fireworks:
  models:
    Qwen/Qwen3.6-35B-A3B:
      id: accounts/fireworks/models/qwen3p6-35b-a3b
      prices: {prefill: 0.45, sample: 1.335, train: 2.14, as_of: 2026-12-25}  # the day an undated price page was read
  gpus:
    B200: {gpu_hour: 13, as_of: 2026-09-01}
    H100: {gpu_hour: 8, as_of: 2026-09-01}
    H200: {gpu_hour: 8, as_of: 2026-09-01}
