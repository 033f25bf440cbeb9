"""The built-in priors, their registry, and adapters for user-supplied denoisers."""
