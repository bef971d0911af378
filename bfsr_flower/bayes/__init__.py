"""The statistics: likelihoods, moments, fusion, criteria, priors and samplers."""
