# PMLB 529_pollen, 600 training rows.
defaults:
  - base
  - _self_

source: pollen
