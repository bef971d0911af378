# @package _global_
method: mean_shift
