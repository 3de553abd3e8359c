"""The public operations: each checks its arguments, finds or builds a plan, and runs it."""
