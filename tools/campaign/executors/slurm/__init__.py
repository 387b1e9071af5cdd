"""On a Slurm cluster: each stage is a job, and a small job after it submits the next."""
