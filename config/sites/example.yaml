# Copy this to config/site.yaml, or anywhere else and pass --site FILE. docs/slurm.md explains each key.
time_limit: 04:00:00
startup_timeout: 01:00:00  # a cold model load from NFS can take most of an hour
scrape_interval_s: 5
gpus:
  H100: {usd_per_hour: 6.16}
# max_usd: 500

slurm:
  # partition: gpu
  # cpu_partition: cpu
  # account: my-team
  max_resumes: 2
# network_interface: ib0
# scratch_dir: /scratch  # on each node's own disk
# container: apptainer  # in place of Pyxis
# setup: [module load apptainer]  # before each process
# cache_dir: /shared/me/opd-cache  # fused teachers and imported images

# Where each framework is installed, and vLLM for the benchmarks: an environment, or an image.
runtimes:
  # verl: {environment: ~/envs/verl}
  # miles: {image: /images/miles.sqsh}
  # vllm: {environment: ~/envs/verl}
