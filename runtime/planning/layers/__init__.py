"""Launches and library calls of the neural-network layers."""
