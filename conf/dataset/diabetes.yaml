# The demo's table, bundled with scikit-learn.
defaults:
  - base
  - _self_

source: diabetes
