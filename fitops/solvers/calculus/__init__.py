"""Evaluate a model and its Jacobian: exactly for a NumPy formula, else by finite differences.

Start at `binding`, which attaches a function to a batch's x and returns one of the two
`evaluators`. A formula is recorded as a graph (`tracing`), differentiated (`derivatives`) and then
run and analysed (`program`). A function that cannot be traced is called as it is (`calling`),
differentiated numerically (`differences`) and analysed by experiment (`probing`).
"""
