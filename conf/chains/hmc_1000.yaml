# @package _global_
posterior:
  sampler: hmc
  draws: 1000
