# `product` adds every key of the product's configuration, as null: null means its default.
defaults:
  - product
  - _self_
  - dataset: pollen
  - partition: dirichlet
  - method: exact
  - chains: null
  - experiment: null
  - launcher: null

name: default  # the sweep's folder
seed: 0  # of both the partition and the search
formula: null  # to fit without a search
baseline: null  # alone, continual or least_squares

hydra:
  run:
    dir: results/sweeps/${name}/${job_name:}
  sweep:
    dir: results/sweeps/${name}
    subdir: ${job_name:}
  job:
    chdir: false
