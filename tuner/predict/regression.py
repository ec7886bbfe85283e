"""Bayesian linear regression, so that a fit from one or two launches leans on what is known in advance."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.records import Knobs

Floats = NDArray[np.floating[Any]]
Terms = Mapping[Hashable, float]
"""What may move a launch's time, each with the standard deviation of its effect on the logarithm."""

_DEGREES_OF_FREEDOM = 4  # tails heavy enough that one disturbed launch does not bend the rest
_REWEIGHTINGS = 12


def robust_fit(design: Floats, values: Floats, noise: Floats) -> Floats:
    """Coefficients are standard normal beforehand, so scale each column by how much its term is in doubt."""
    weights = np.ones(len(values))
    for _ in range(_REWEIGHTINGS):
        weighted = design.T * (weights / noise**2)
        mean = np.linalg.solve(weighted @ design + np.eye(design.shape[1]), weighted @ values)
        misses = (values - design @ mean) / noise
        weights = np.minimum((_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM + misses**2), 1)
    return mean


def knob_terms(knobs: Knobs, reference: Knobs, doubts: Mapping[str, float]) -> dict[Hashable, float]:
    """Each value has an effect of its own. Numbers share a trend, and `experts:20` is much like `experts:22`."""
    terms: dict[Hashable, float] = {}
    for knob, doubt in doubts.items():
        value, usual = knobs.get(knob), reference.get(knob)
        if isinstance(value, int) and isinstance(usual, int) and not isinstance(value, bool):
            doublings = math.log2(max(value, 1) / max(usual, 1))
            terms[knob, "trend"], terms[knob, value] = doubt * math.tanh(doublings), doubt / 3
        else:
            terms[knob, str(value).partition(":")[0], "kind"], terms[knob, value] = doubt, doubt / 5
    return terms


def design_of(rows: Sequence[Terms]) -> tuple[dict[Hashable, int], Floats]:
    """Each term's column, and the matrix."""
    columns = {term: place for place, term in enumerate(dict.fromkeys(term for row in rows for term in row))}
    return columns, np.array([in_columns(row, columns)[0] for row in rows]).reshape(len(rows), len(columns))


def in_columns(terms: Terms, columns: Mapping[Hashable, int]) -> tuple[Floats, float]:
    """The row, and the variance of the terms that no launch has had."""
    row, unseen = np.zeros(len(columns)), 0.0
    for term, weight in terms.items():
        if term in columns:
            row[columns[term]] = weight
        else:
            unseen += weight**2
    return row, unseen
