"""One penalised, flexible regression on the pooled sums, which a search is measured against."""
