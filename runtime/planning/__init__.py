"""Chooses kernels and launch shapes from forms alone. Nothing here touches an array's data."""
