# @package _global_
# The second paper's Table 2: a fit to the younger men, then an update with the older ones.
defaults:
  - override /dataset: bodyfat
  - override /partition: site_column
  - override /method: continual
  - override /chains: nuts_1000

name: continual

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(10)
