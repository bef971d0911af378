"""The limit on what all the terms of a study tell together about any one patient."""
