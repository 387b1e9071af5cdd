#!/usr/bin/env bash
# policy, on node 1
# shellcheck disable=SC1003,SC1111,SC1112,SC2016,SC2089,SC2090  # quoted text is meant as it stands
set -eu
echo "$SLURM_JOB_ID.$SLURM_STEP_ID" >'/work/my run/plan/scripts/policy.step'
unset XDG_DATA_HOME XDG_RUNTIME_DIR  # they were for Enroot
# A login shell's limits are inherited. A server needs sockets for each response in flight, and InfiniBand locks memory.
ulimit -S -n hard 2>/dev/null || true
ulimit -S -l hard 2>/dev/null || true
unset ROCR_VISIBLE_DEVICES  # some Slurm builds set it beside CUDA_VISIBLE_DEVICES, and verl then refuses to start
export PYTHONUNBUFFERED=1
export TRITON_CACHE_DIR=/tmp/opd-kernels-UID/16766117/policy/triton
export TORCHINDUCTOR_CACHE_DIR=/tmp/opd-kernels-UID/16766117/policy/inductor
export TORCH_EXTENSIONS_DIR=/tmp/opd-kernels-UID/16766117/policy/extensions
export CUDA_CACHE_PATH=/tmp/opd-kernels-UID/16766117/policy/cuda
export VLLM_CACHE_ROOT=/tmp/opd-kernels-UID/16766117/policy/vllm
export FLASHINFER_WORKSPACE_BASE=/tmp/opd-kernels-UID/16766117/policy/flashinfer
export SGLANG_CACHE_DIR=/tmp/opd-kernels-UID/16766117/policy/sglang
export SGLANG_DG_CACHE_DIR=/tmp/opd-kernels-UID/16766117/policy/deep-gemm
export TORCH_NCCL_TRACE_BUFFER_SIZE=2000
export TORCH_NCCL_DUMP_ON_TIMEOUT=1
export TORCH_NCCL_DEBUG_INFO_TEMP_FILE='/work/my run/plan/nccl-trace-'
export TORCH_FR_DUMP_TEMP_FILE='/work/my run/plan/nccl-trace-'
export NCCL_SOCKET_IFNAME=ib0
export GLOO_SOCKET_IFNAME=ib0
export CUDA_VISIBLE_DEVICES=2
export OMP_NUM_THREADS=8
export OMP_WAIT_POLICY=PASSIVE
export TOKENIZERS_PARALLELISM=false
export MALLOC_MMAP_THRESHOLD_=33554432
export MALLOC_TRIM_THRESHOLD_=536870912
cd '/work/my run/plan'
exec python3 \
  -P \
  -m \
  opd.shared.engines.builtin \
  --model \
  policy \
  Qwen/Qwen3.6-35B-A3B \
  --host \
  node-1 \
  --port \
  20001 \
  --device \
  auto \
  --max-model-len \
  32768 \
  --accept-weights
