# @package _global_
# Table III: all rows at one site.
defaults:
  - override /partition: centralised

name: table3

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(10)
      dataset: ripple,pollen,houses,echo,statin,breast
      method: paper,exact
