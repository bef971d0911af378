# @package _global_
# Each site runs the default method on its own rows.
method: exact
baseline: alone
