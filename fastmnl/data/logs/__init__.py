"""Read a log in long, wide or transaction format into a `SalesLog`."""
