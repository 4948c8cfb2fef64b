"""Run an operator on several batches in step, so that each of its fits is one global fit.

An operator is a plain function, which cannot be paused. So it is run until it asks for something
new; all the batches' requests are answered together; and it is run again with the answers so far.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fitops.composing.attempts import FitAll, together
from fitops.data.batch import Batch
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array

FitShared = Callable[[list[Batch]], list[Solution]]
Task = Callable[[Batch, FitAll, Callable[[Array], Array]], Solution]


class _Waiting(BaseException):
    """Not an Exception, so that an operator's own try/except cannot hide it."""


class _Run:
    """One batch's questions, and the answers that it has had."""

    def __init__(self, task: Task, batch: Batch) -> None:
        self.task, self.batch = task, batch
        self.answers: list[Any] = []
        self.question: list[Batch] | Array | None = None
        self.fitted: list[Batch] = []  # its latest, which stay part of the global fit
        self.fitted_at = 0

    def result(self) -> Solution | None:
        answers = iter(self.answers)

        def ask(question: list[Batch] | Array) -> Any:
            for answer in answers:
                return answer
            self.question = question
            raise _Waiting

        self.question = None
        try:
            return self.task(self.batch, together(ask), ask)
        except _Waiting:
            return None


def in_step(task: Task, fit_shared: FitShared, batches: list[Batch]) -> list[Solution]:
    if len(batches) == 1:
        return [task(batches[0], together(fit_shared), lambda values: values.reshape(1, -1))]
    runs = [_Run(task, batch) for batch in batches]
    while True:
        results = [run.result() for run in runs]
        if all(results):
            return list(filter(None, results))
        if any(isinstance(run.question, list) for run in runs):
            _answer_fits(runs, fit_shared)
        else:
            _answer_pooling([run for run in runs if run.question is not None])


def _answer_fits(runs: list[_Run], fit_shared: FitShared) -> None:
    for run in runs:
        if isinstance(run.question, list):
            run.fitted, run.fitted_at = run.question, len(run.answers)
            run.answers.append(None)
    solutions = iter(fit_shared([batch for run in runs for batch in run.fitted]))
    for run in runs:
        own = [next(solutions) for _ in run.fitted]
        if run.fitted and run.fitted_at == len(run.answers) - 1:
            run.answers[-1] = own


def _answer_pooling(runs: list[_Run]) -> None:
    pooled = np.concatenate([np.asarray(run.question).ravel() for run in runs])[None]
    for run in runs:
        run.answers.append(pooled)
