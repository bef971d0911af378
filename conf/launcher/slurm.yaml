# @package _global_
# One Slurm job array. Name the queue with hydra.launcher.partition=NAME.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    cpus_per_task: 1
    mem_gb: 4
    timeout_min: 60
    array_parallelism: 100
