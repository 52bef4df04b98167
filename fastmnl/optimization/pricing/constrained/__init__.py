"""Price optimization under price rules: branch and price over a grid of prices, for a sum of nested logits."""
