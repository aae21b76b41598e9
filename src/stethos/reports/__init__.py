"""Results, and how they are shown. Nothing here computes a statistic."""
