"""The data of a fit: the `Batch`, its noise, and the code that reads users' data into one.

Start at `batch.py`. `noise.py`, `covariance.py` and `families.py` describe the noise in the data,
`forms.py` records the form in which it was given, and `inputs/` is the one boundary where users'
containers become arrays.
"""
