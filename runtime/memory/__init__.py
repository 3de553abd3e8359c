"""A context's memory: its cache, its limit, eviction to the host, and transfers."""
