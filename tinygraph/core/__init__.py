"""What the engine stands on: dispatch, conversion guards, the NaN policy and small helpers."""
