# PMLB 1201_BNG_breastTumor, 3000 training rows.
defaults:
  - base
  - _self_

source: breast
