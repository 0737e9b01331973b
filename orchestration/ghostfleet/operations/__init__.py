"""The implementation of the `api` functions that combine several stages outside a run."""
