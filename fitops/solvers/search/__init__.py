"""The search for starting values, so that a nonlinear fit needs none from the user.

Levenberg-Marquardt finds only the optimum near its start. This package proposes starts by ever more
costly methods, polishes each, and stops once statistical evidence says that no better optimum is
likely to be left. It takes and returns arrays, and all its random draws are seeded. Only nonlinear
parameters are searched for: the linear ones are solved exactly at every trial (variable
projection).

Read `solving.py` first, then `stages.py`, then whichever method interests you.

Control
    solving.py     The entry point, `solve`: what to do with a full start, a partial one, or none.
    stages.py      The table of methods, cheapest first, each with its rule for stopping.
    best.py        The best fit so far of each curve, which the stages improve and question.
    second_opinion.py
                   A brief look for a better optimum than the one that the user's start led to.

Methods that propose a start
    scanning.py    Random search: rank many candidates by their RSS, and improve the best.
    pursuit.py     Matching pursuit, for sums: add one term at a time, then replace each in turn.
    multistart.py  Multistart with mutation, for any model.

Where candidates come from
    candidates.py  Draws whole parameter vectors, within their bounds.
    sizing.py      Infers the scale of each parameter from the structure of a traced formula.
    sampling.py    The random positions, widths and frequencies that those two draw on.
    cycles.py      The periodogram, which suggests the frequencies.

Judging a fit
    evidence.py    The F-test for a signal, the look-elsewhere effect, and when to stop looking.
    residuals.py   Tests for a pattern in the residuals, and where it lies.
    terms.py       Splits a model into terms, and penalises fits with implausible peaks.

Finishing a fit
    edges.py       Moves corners and jumps across the gaps of x, and gives a jump its error.
    corners.py     Confirms an optimum at which the RSS has no derivative.
    natural.py     Chooses one among parameter vectors that give the same curve.

Long data
    views.py       Short stand-ins, sampled or averaged, on which to search.

Terms used throughout
    member         One curve of a batch. Per-member arrays have the members on their first axis.
    n, p           The numbers of rows and of parameters.
    residual norm  √RSS, the length of the weighted residuals.
    traced         Of a model: its formula is known as a graph. Others can only be called.
    hint           A starting value from the user. Arrays of hints are NaN where there is none.
    candidate      A random parameter vector that may become a start.
    term           A nonlinear shape with the linear amplitudes that scale it, such as one peak.
    null           The fit without nonlinear terms, against which a signal is measured.
    merit          √RSS, enlarged by penalties, by which rival fits are compared. Lower is better.
    bump           A run of neighbouring residuals that stands out from the rest.
    view           A short stand-in for one member's data.
    knot, edge     A parameter that moves a corner or a jump of the curve; one that moves a jump.
"""
