# One site for each value of a column.
defaults:
  - dirichlet
  - _self_

site_column: ${dataset.site_column}
