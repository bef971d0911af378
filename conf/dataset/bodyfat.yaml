# PMLB 560_bodyfat without Density: 189 training rows. Its sites are the men under 45, and the rest.
defaults:
  - base
  - _self_

source: bodyfat
site_column: site
