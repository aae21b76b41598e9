"""A concept's direction from layer to layer, after Henry (arXiv 2605.24856 and 2605.25848)."""
