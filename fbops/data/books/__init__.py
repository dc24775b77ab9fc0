"""One reader for each format of order book."""
