"""Symbolic random numbers, for the graph of one attempt of a rejection sampler."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, Literal

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

COARSE_LEVEL_COUNT = 1 << 16

# The rare branches that an attempt computes. It defers the draws that need any other.
type BranchScope = Literal["none", "parameter_only", "all"]


class NoiseKind(IntEnum):
    """A distribution. COARSE is uniform on the multiples of 2**-16 in (0, 1]."""

    UNUSED = 0
    UNIFORM = 1
    NORMAL = 2
    COARSE = 3


class Noise:
    """The source of symbolic random numbers in a draw; each call returns an independent one."""

    def __init__(self, scope: BranchScope = "all") -> None:
        self.scope = scope
        self.deferral_conditions: list[Any] = []
        self.parameter_only_conditions: list[Any] = []
        self.variables: list[Any] = []
        self.kinds: list[NoiseKind] = []
        self.is_redrawn: list[bool] = []
        self._is_used = pt.as_tensor(np.array(True))

    def uniform(self, redrawn: bool = True) -> Any:
        """Return a number uniform on the open interval (0, 1).

        With ``redrawn=False`` it keeps its value when the attempt is rejected.
        """
        return self._add_variable(NoiseKind.UNIFORM, redrawn)

    def lazy_uniform(self, redrawn: bool = True) -> tuple[Any, Any]:
        """Return a uniform number, and an upper bound that exceeds it by at most 2**-16.

        The bound costs a quarter as much, so use it on the usual branch of `rarely`.
        """
        bound = self._add_variable(NoiseKind.COARSE, redrawn)
        uniform = bound - self.uniform(redrawn) / COARSE_LEVEL_COUNT
        return pt.minimum(uniform, np.nextafter(1, 0)), bound

    def coin(self, logit: Any, redrawn: bool = True) -> Any:
        """Return a Bernoulli boolean with log-odds `logit`."""
        uniform, bound = self.lazy_uniform(redrawn)
        total = 1 + pt.exp(logit)
        is_possible = bound * total >= 1
        is_undecided = is_possible & ((bound - 1 / COARSE_LEVEL_COUNT) * total < 1)
        return pt.neq(self.rarely(is_undecided, uniform * total >= 1, is_possible), 0)

    def normal(self) -> Any:
        """Return a standard normal number."""
        return self._add_variable(NoiseKind.NORMAL, True)

    def rarely(self, condition: Any, rare: Any, usual: Any) -> Any:
        """Return ``pt.switch(condition, rare, usual)``, for a costly `rare` that few draws need.

        Only those draws compute it, in a second pass with the same noise.
        """
        condition = pt.neq(condition, 0)
        is_parameter_only = not any(self.get_usage_mask([condition]))
        if is_parameter_only:
            self.parameter_only_conditions.append(condition)
        if self.scope == "all" or (self.scope == "parameter_only" and is_parameter_only):
            return pt.switch(condition, rare, usual)
        self.deferral_conditions.append(condition & self._is_used)
        return pt.as_tensor(usual)

    @contextmanager
    def only_if(self, is_used: Any) -> Iterator[None]:
        """Mark a subgraph whose result matters only if `is_used`; elsewhere it defers no draw."""
        outer, self._is_used = self._is_used, self._is_used & is_used
        yield
        self._is_used = outer

    def get_usage_mask(self, outputs: list[Any]) -> list[bool]:
        """Return for each random number whether any of `outputs` depends on it."""
        sources = set(ancestors(map(pt.as_tensor, outputs)))
        return [variable in sources for variable in self.variables]

    def _add_variable(self, kind: NoiseKind, is_redrawn: bool) -> Any:
        self.variables.append(pt.dscalar("noise"))
        self.kinds.append(kind)
        self.is_redrawn.append(is_redrawn)
        return self.variables[-1]
