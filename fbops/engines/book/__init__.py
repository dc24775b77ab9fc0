"""The order-book engine: replays ten-level snapshots and prints against a strategy."""
