# @package _global_
# Table II and Figure 3: three sites at six levels of heterogeneity.
name: table2

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(10)
      dataset: ripple,pollen,houses,echo,statin,breast
      partition.size_ratio: 1,0.1
      partition.alpha: 100,10,1
      method: mean_shift,paper,exact
