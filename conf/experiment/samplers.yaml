# @package _global_
# The second paper's Table 1: three samplers at two lengths, on one formula for each split.
defaults:
  - override /dataset: bodyfat
  - override /partition: centralised

name: samplers
posterior:
  max_models: 1

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(10)
      chains: nuts_2000,nuts_1000,hmc_2000,hmc_1000,metropolis_10000,metropolis_1000
