# PMLB 537_houses, 1200 training rows.
defaults:
  - base
  - _self_

source: houses
