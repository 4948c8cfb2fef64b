"""How operators are made, applied and nested.

A fitter maps a batch of curves to a solution (`protocol`). An operator is a function of a fitter
and a batch (`operator`), and applying one gives another fitter (`applied`). Three rules hold:

1. A user's code is a black box. It is called for every fit, and nothing is moved across it but
   the operators for many fits (`lifting/`).
2. Our operators settle into one order when the expression is built (`ladder`).
3. A wrapper that does nothing changes no number. Where it would, the call is refused with the
   expression to write instead (`lifting/rows_fitted`).
"""
