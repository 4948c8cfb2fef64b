"""The numerical methods. They know nothing of operators, or of how results are shown.

- `linear` solves models that are linear in their parameters, directly, from a QR factor.
- `iterative` takes a start for any other model to a local optimum, by Levenberg-Marquardt.
- `search` finds the starts, and judges whether the optimum is the best one.
- `calculus` evaluates a model's formula and its Jacobian.
"""
