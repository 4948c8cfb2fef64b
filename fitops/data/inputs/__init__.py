"""Read data, in any of the forms in which users hold it, into a `Batch`.

Start at `gate.py`, which reads one data set and decides which rows count; `stacked.py` and
`ragged.py` do the same for many curves. They rest on `numbers.py`, which converts values to
float64, and on `containers.py`, which knows pandas, Polars, xarray and the other libraries.
"""
