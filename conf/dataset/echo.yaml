# PMLB 1199_BNG_echoMonths, 1800 training rows.
defaults:
  - base
  - _self_

source: echo
