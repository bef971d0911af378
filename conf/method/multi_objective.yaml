# @package _global_
method: multi_objective
