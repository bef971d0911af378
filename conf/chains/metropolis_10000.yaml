# @package _global_
posterior:
  sampler: metropolis
  draws: 10000
