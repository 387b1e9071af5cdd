#!/usr/bin/env bash
#SBATCH --job-name=opd-benchmark
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --time=120
#SBATCH --partition=gpu
#SBATCH --account=ml
#SBATCH --gres=gpu:8
#SBATCH --cpus-per-task=64
#SBATCH --mem=800G
#SBATCH --exclude=n[1-2]
#SBATCH --output="/work/my run/jobs/%j.log"
#SBATCH --chdir="/work/my run/jobs"
#SBATCH --open-mode=append

export SUBMITIT_EXECUTOR=slurm
# A secret for this job's processes to know each other by. It lives in their environment alone.
OPD_LAUNCH_SECRET=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export OPD_LAUNCH_SECRET
# One task per node. If one of them is lost, the others must not keep the allocation.
exec srun --overlap --cpu-bind=none --kill-on-bad-exit=1 --cpus-per-task=64 \
  python -P -u -m submitit.core._submit '/work/my run/jobs'
