"""A run as one HTML page that needs nothing else: each module here writes one of its sections."""
