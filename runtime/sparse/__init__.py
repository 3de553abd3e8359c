"""The operations on CSR matrices."""
