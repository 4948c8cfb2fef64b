"""The operators that make many fits, or one fit from many chunks.

`each`, `grouped`, `rolling` and `expanding` cut the data into *members*, one for each fit, and fit
those of equal length together as a batch. `streamed` merges summaries of chunks into one fit.

Each is defined as a function of a fitter that returns the call which takes the data. The decorator
`spreading` turns that into what users call, `operator(fitting_fn, settings...)`. Its result is a
`Spread`, which is not a fitter: any other operator that is put around it moves inside.
"""
