"""What the caches would save: reading a request log, replaying it offline, and pricing the result."""
