# @package _global_
# Table IV: ten sites, as unequal and unlike as in the hardest setting of Table II.
name: table4

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(10)
      dataset: ripple,pollen,houses,echo,statin,breast
      partition.clients: 10
      method: mean_shift,paper,exact
