"""`--tune`: the grid of trials, and the search for the best of them on validation rows."""
