# Synthetic stand-in for DEXA: the statin's sign differs between sites, 2400 training rows.
defaults:
  - base
  - _self_

source: statin
site_column: site
