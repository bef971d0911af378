# Sites draw from the deciles of the inputs' first principal component.
defaults:
  - dirichlet
  - _self_

skew: inputs
