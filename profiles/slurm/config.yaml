# Account, partitions, GPUs, memory and time go in the `slurm` section of your config: see docs/cluster.md.
executor: slurm
jobs: 100 # Unless the config has `slurm.max_jobs`.
local-cores: 2
latency-wait: 60
# Each retry is a new submission, with twice the memory and time.
retries: 2
# The default, sacct, hangs without accounting and on a cancelled job.
slurm-status-command: squeue
# A preempted job keeps its place in the queue, where the cluster allows that.
slurm-requeue: true
slurm-init-seconds-before-status-checks: 10
