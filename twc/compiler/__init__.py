"""From a model to a Program: `twc.lower`, the steps that it takes, and its cache."""
