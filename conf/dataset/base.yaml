source: ???  # a dataset's name, or the path of a table's file
target: target
features: null
exclude: []
site_column: ???  # for partition=site_column
