"""Functions from functions: derivatives, their check, and loops."""
