"""Fits as JSON. The reference describes the format, which every later release must open."""
