# Dense bf16 peaks and default prices. A site file's `gpus` section is laid over this.
# Each figure is from NVIDIA's datasheet of that product. Where that gives a peak "with sparsity", this is half of it.
H100: {peak_tflops: 989.4, memory_gb: 80, usd_per_hour: 6.16}  # SXM
H200: {peak_tflops: 989.4, memory_gb: 141}  # SXM
B200: {peak_tflops: 2250, memory_gb: 180}  # HGX
A100: {peak_tflops: 312, memory_gb: 80}  # A100 datasheet; the same for SXM and PCIe
A100-40GB: {peak_tflops: 312, memory_gb: 40}  # the same
GH200: {peak_tflops: 989.4, memory_gb: 96}  # GH200 datasheet, HBM3. With HBM3e, set memory_gb: 144
GB200: {peak_tflops: 2500, memory_gb: 186}  # GB200 NVL72 datasheet, for one of a superchip's two GPUs
L40S: {peak_tflops: 362.05, memory_gb: 48}  # L40S datasheet
