"""Secure sums: answers as wide integers, under pairwise masks that cancel in their total."""
