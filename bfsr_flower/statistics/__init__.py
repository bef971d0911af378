"""Pure functions of arrays: moments, regression, screening, tests and performance figures."""
