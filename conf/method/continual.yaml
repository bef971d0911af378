# @package _global_
# The default method on the first site, then an update with each other site in turn.
method: exact
baseline: continual
