# The rows of three alike sites, pooled into one.
defaults:
  - dirichlet
  - _self_

alpha: 100
size_ratio: 1
pooled: true
