# @package _global_
posterior:
  sampler: nuts
  draws: 1000
