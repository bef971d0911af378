# Synthetic stand-in for F5-noise: a nonlinear law of two inputs, 600 training rows.
defaults:
  - base
  - _self_

source: ripple
