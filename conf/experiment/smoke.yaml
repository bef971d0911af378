# @package _global_
# Every method on a tiny budget, with no download.
name: smoke
search:
  generations: 2
  population: 12
  offspring: 30
posterior:
  sampler: laplace
  draws: 100

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1
      dataset: ripple
      method: mean_shift,paper,exact,multi_objective,least_squares,alone,continual
