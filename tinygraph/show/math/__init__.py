"""Running backward closures on symbols, and printing what comes out."""
