"""The interface of the resumable Markov chains on fields."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from automodels.simulation.batch import FieldBatch
from automodels.simulation.distribution import FieldLaw
from automodels.utils.validation import validate_integer


class Chain(ABC):
    """A resumable Markov chain on a batch of independent fields; see `create_chain`.

    Chains with the same seed use the same random numbers. Advancing by n and then by m steps gives
    the state of advancing by n + m steps.
    """

    def __init__(self, batch: FieldBatch, seed: np.uint64) -> None:
        self.batch, self._rng = batch, np.random.default_rng(seed)
        self._alpha_offset: np.ndarray | float = 0.0

    def advance(self, steps: int) -> None:
        """Run `steps` more steps."""
        self._run_steps(validate_integer("steps", steps, 0))

    @abstractmethod
    def compute_statistics(self) -> np.ndarray:
        """Return the leading k statistics, shape (k, draws, sites); they include all that interact.

        They are 0 at excluded sites.
        """

    def read_values(self, out: np.ndarray | None = None) -> np.ndarray:
        """Return the current fields, shape (layers, draws, *shape), optionally written to `out`.

        A chain whose state is only an indicator draws the magnitudes anew at every call.
        """
        law, field_count = self.batch.law, self.batch.field_count
        values = np.empty((len(law.families), field_count, *law.shape)) if out is None else out
        flat = values.reshape(len(values), field_count, -1, copy=False)
        self._write_values(flat)
        self.batch.apply_conditions(flat)
        return values

    def set_parameters(self, law: FieldLaw) -> None:
        """Continue from the current state under `law`, plus the current alpha offset.

        The families, graph and shape must stay the same, and so must ``law.is_indicator_only`` if
        it was true at first.
        """
        self._update_target(law, self._alpha_offset)

    def set_alpha_offset(self, offset: ArrayLike) -> None:
        """Continue with ``law.alpha + offset``, which replaces any earlier offset.

        `offset` broadcasts to (K, draws, sites). In a hidden field it is the log-likelihood of the
        observations.
        """
        self._update_target(self.batch.law, np.array(offset, np.float64))

    def _update_target(self, law: FieldLaw, offset: np.ndarray | float) -> None:
        batch = self.batch.with_parameters(law, law.alpha + offset)
        self._load_parameters(batch)
        self.batch, self._alpha_offset = batch, offset

    @abstractmethod
    def _run_steps(self, steps: int) -> None:
        """Implement `advance`."""

    @abstractmethod
    def _load_parameters(self, batch: FieldBatch) -> None:
        """Recompute what depends on the parameters, and keep the state."""

    @abstractmethod
    def _write_values(self, values: np.ndarray) -> None:
        """Write the free sites into an array of shape (layers, draws, sites)."""
