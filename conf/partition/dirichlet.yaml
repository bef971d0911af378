# The paper's partition. Null means the default: a size ratio of 0.1, and the dataset's rows.
clients: 3
size_ratio: null  # the smallest site's size over the largest's: gamma^(K-1)
gamma: null  # instead of size_ratio
alpha: 1
skew: target
rows: null
site_column: null
pooled: false
