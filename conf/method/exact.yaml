# @package _global_
method: exact
