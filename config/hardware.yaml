# Dense bf16 peaks and default prices. A site file's `gpus` section is laid over this.
H100: {peak_tflops: 989.4, memory_gb: 80, usd_per_hour: 6.16}  # SXM
H200: {peak_tflops: 989.4, memory_gb: 141}  # SXM
B200: {peak_tflops: 2250, memory_gb: 180}  # HGX
