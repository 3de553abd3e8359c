"""The generator: a table of operations, rendered to text and compiled ahead of time."""
