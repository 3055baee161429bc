"""A program as a list of primitive calls, the ways to get one, and what can be known from it."""
