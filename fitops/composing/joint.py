"""Run an operator on several batches in step, so that each of its fits is one global fit.

Under `shared=`, curves of different lengths lie in different batches, but must be fitted together.
An operator is written for one batch, and is a plain function that cannot be paused. So it is
replayed:

1. Run it on each batch. Its requests get the answers recorded so far, in order. The first request
   that has no answer is noted, and the run is abandoned by raising an exception.
2. Answer the requests of all the batches together, and record the answers.
3. Repeat, until the operator returns for every batch.

A request is either for a fit, or for *pooling*: to see some values of all the members of all the
batches, as `robust` does to find one scale. Replaying repeats the operator's own work but no fit.
It requires that the operator make the same requests each time that it gets the same answers.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fitops.composing.attempts import FitAll, together
from fitops.data.batch import Batch
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array

FitShared = Callable[[list[Batch]], list[Solution]]
# An operator, as a function of its batch, a way to fit, and a way to pool values.
Task = Callable[[Batch, FitAll, Callable[[Array], Array]], Solution]


class _Waiting(BaseException):
    """Abandons a run at a request that has no answer yet.

    It is not an `Exception`, so that an operator's `except Exception` cannot swallow it.
    """


class _Run:
    """The operator's progress on one batch: the answers so far, and the request that is open."""

    def __init__(self, task: Task, batch: Batch) -> None:
        self.task, self.batch = task, batch
        self.answers: list[list[Solution] | Array | None] = []
        self.request: list[Batch] | Array | None = None
        self.latest_batches: list[Batch] = []  # the batches of its latest request for a fit
        self.latest_at = 0  # the position of that request's answer in `answers`

    def result(self) -> Solution | None:
        """Replay the operator. Return its solution, or None if it stopped at a new request."""
        answers = iter(self.answers)

        def ask(request: list[Batch] | Array) -> Any:
            for answer in answers:
                return answer
            self.request = request
            raise _Waiting

        self.request = None
        try:
            return self.task(self.batch, together(ask), ask)
        except _Waiting:
            return None


def in_step(task: Task, fit_shared: FitShared, batches: list[Batch]) -> list[Solution]:
    """The task's solution for each batch, where every fit is a global one by `fit_shared`."""
    if len(batches) == 1:
        return [task(batches[0], together(fit_shared), lambda values: values.reshape(1, -1))]
    runs = [_Run(task, batch) for batch in batches]
    while True:
        results = [run.result() for run in runs]
        if all(results):
            return list(filter(None, results))
        if any(isinstance(run.request, list) for run in runs):
            _answer_fits(runs, fit_shared)
        else:
            _answer_pooling([run for run in runs if run.request is not None])


def _answer_fits(runs: list[_Run], fit_shared: FitShared) -> None:
    """Make one global fit of the batches that each run last asked to have fitted.

    A run that has finished, or is waiting for pooling, still takes part, since its data bears on
    the shared parameters. If its last answer was a fit, that is replaced by the new one.
    """
    for run in runs:
        if isinstance(run.request, list):
            run.latest_batches, run.latest_at = run.request, len(run.answers)
            run.answers.append(None)  # This holds the place of the answer, which is set below.
    solutions = iter(fit_shared([batch for run in runs for batch in run.latest_batches]))
    for run in runs:
        answer = [next(solutions) for _ in run.latest_batches]
        if run.latest_batches and run.latest_at == len(run.answers) - 1:
            run.answers[-1] = answer


def _answer_pooling(runs: list[_Run]) -> None:
    """Give each run the values of all the runs, in shape (1, total)."""
    pooled = np.concatenate([np.asarray(run.request).ravel() for run in runs])[None]
    for run in runs:
        run.answers.append(pooled)
