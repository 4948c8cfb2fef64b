"""Levenberg-Marquardt over a batch: arrays in, arrays out."""
