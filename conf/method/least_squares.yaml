# @package _global_
# A linear model of the pooled rows.
baseline: least_squares
