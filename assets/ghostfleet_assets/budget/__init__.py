"""Operating the privacy budget: inspection and preflight before a spend, reports, and recovery."""
