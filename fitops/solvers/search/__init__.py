"""The search for starting values: arrays in, arrays out."""
