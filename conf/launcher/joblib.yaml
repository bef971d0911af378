# @package _global_
# One job for each core of this machine.
defaults:
  - override /hydra/launcher: joblib

hydra:
  launcher:
    n_jobs: -1
    batch_size: 1
