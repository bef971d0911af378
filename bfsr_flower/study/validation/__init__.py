"""The last stage: the sites judge the model, and compare their own estimates."""
