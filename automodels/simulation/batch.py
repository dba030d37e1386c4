"""A batch of fields that are simulated together: validated inputs and initial states."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from automodels.exceptions import InputError
from automodels.families import Family, MixedState
from automodels.simulation.distribution import FieldLaw
from automodels.simulation.memory_layout import MemoryLayout, get_layout

type Init = str | np.ndarray

# Sites per call of a family: enough to amortize the call, and few enough to fit in the cache.
SITES_PER_CALL = 1 << 14
_TAIL_PROBABILITY = 1e-3


def draw_key(rng: np.random.Generator) -> np.uint64:
    """Return a key for the counter-based generator."""
    return np.uint64(rng.bit_generator.random_raw())


@dataclass(frozen=True, eq=False)
class FieldBatch:
    """Independent fields that share their interactions.

    Attributes
    ----------
    alpha
        Finite values of shape (K, 1 or fields, 1 or sites), which replace ``law.alpha``.
    init
        "random", "empty", "full", or values of shape (layers, 1 or fields, sites).
    fixed
        Conditioning values of shape (layers, 1 or fields, sites), NaN at free and excluded sites.
    excluded_mask
        Shape (layers, 1, sites), true at sites that do not exist.
    """

    law: FieldLaw
    field_count: int
    alpha: np.ndarray
    init: Init
    fixed: np.ndarray | None
    excluded_mask: np.ndarray | None

    @cached_property
    def layout(self) -> MemoryLayout:
        """The storage order of the sites."""
        return get_layout(self.law.graph, self.law.shape, self.field_count)

    @property
    def site_count(self) -> int:
        """The number of sites in all fields together."""
        return self.field_count * self.law.n_sites

    @property
    def per_field_arrays(self) -> dict[str, Any]:
        """The attributes that differ between the fields."""
        arrays = {"alpha": self.alpha, "init": self.init, "fixed": self.fixed}
        return {
            name: array
            for name, array in arrays.items()
            if isinstance(array, np.ndarray) and array.shape[1] > 1
        }

    @property
    def frozen_mask(self) -> np.ndarray | None:
        """The fixed or excluded sites, shape (layers, 1 or fields, sites); None without any."""
        if self.fixed is None:
            return self.excluded_mask
        is_fixed = ~np.isnan(self.fixed)
        return is_fixed if self.excluded_mask is None else is_fixed | self.excluded_mask

    def select_fields(self, indices: np.ndarray) -> FieldBatch:
        """Return the batch of the fields at `indices`, which may repeat."""
        arrays = {name: array[:, indices] for name, array in self.per_field_arrays.items()}
        return replace(self, field_count=len(indices), **arrays)

    def with_parameters(self, law: FieldLaw, alpha: np.ndarray) -> FieldBatch:
        """Return the same fields and layout under other parameters, after validating these."""
        for name in ("families", "graph", "shape"):
            if (new := getattr(law, name)) != (old := getattr(self.law, name)):
                message = f"law.{name} is {new!r}, but the chain was created with {old!r}"
                raise InputError(message, "invalid_argument", name=f"law.{name}", value=new)
        batch = _validate_parameters(replace(self, law=law, alpha=alpha))
        vars(batch)["layout"] = self.layout
        return batch

    def compute_roles(self, layer: int) -> np.ndarray:
        """Return the layout's roles, without updates at the frozen sites of `layer`."""
        mask = self.frozen_mask
        return self.layout.roles if mask is None else self.layout.freeze_sites(mask[layer])

    def apply_conditions(self, values: np.ndarray) -> None:
        """Write the fixed values, and NaN at excluded sites, into (layers, fields, sites)."""
        if self.fixed is not None:
            np.copyto(values, self.fixed, where=~np.isnan(self.fixed))
        if self.excluded_mask is not None:
            np.copyto(values, np.nan, where=self.excluded_mask)

    def draw_initial_values(
        self, rng: np.random.Generator, sites: np.ndarray | None = None
    ) -> np.ndarray:
        """Return `init` at `sites` (default: all), shape (layers, 1 or fields, sites)."""
        if isinstance(self.init, np.ndarray):
            return self.init if sites is None else self.init[:, :, sites]
        field_count = self.field_count if self.init == "random" else 1
        site_count = self.law.n_sites if sites is None else len(sites)
        mean_alpha = self.alpha.mean(axis=(1, 2))
        values = np.empty((len(self.law.families), field_count * site_count))
        for row, family, layer in zip(values, self.law.families, self.law.layers, strict=True):
            if self.init == "random":
                _fill_randomly(row, family, mean_alpha[layer, None], rng)
            else:
                row[:] = _get_extreme_value(family, mean_alpha[layer], self.init == "full")
        return values.reshape(-1, field_count, site_count)


def create_batch(
    law: FieldLaw,
    draws: int,
    init: Init,
    fixed: np.ndarray | None,
    outside: np.ndarray | None,
    rng: np.random.Generator,
) -> FieldBatch:
    """Validate the arrays of `draw_fields`, and fix the graph's conditioning sites too."""
    if outside is not None:
        outside = _flatten_sites("outside", np.asarray(outside, bool)[:, None], law, 1)
    if fixed is not None:
        fixed = _flatten_sites("fixed", np.asarray(fixed, np.float64), law, draws)
        if outside is not None:
            fixed = np.where(outside, np.nan, fixed)
        _check_support("the fixed value", fixed, np.isnan(fixed), law)
    if not isinstance(init, str):
        init = _flatten_sites("init", np.asarray(init, np.float64), law, draws)
    elif init not in ("random", "empty", "full"):
        message = f"init is {init!r}; it must be 'random', 'empty', 'full' or a field"
        raise InputError(message, "invalid_argument", name="init", value=init)
    batch = FieldBatch(law, draws, law.alpha, init, fixed, outside)
    if not isinstance(init, str):
        _check_support("init", init, batch.frozen_mask, law)
    batch = _validate_parameters(batch)
    mask = law.graph.get_conditioning_mask(law.shape)
    return batch if mask is None else _fix_sites(batch, np.flatnonzero(mask), rng)


def _flatten_sites(name: str, values: np.ndarray, law: FieldLaw, draws: int) -> np.ndarray:
    allowed = [(len(law.families), count, *law.shape) for count in (1, draws)]
    if values.shape not in allowed:
        message = (
            f"{name} has shape {values.shape}; it must be (layers, 1 or draws, *shape), "
            f"here {allowed[1]}"
        )
        raise InputError(
            message, "shape_mismatch", name=name, expected=allowed[1], actual=values.shape
        )
    return values.reshape(*values.shape[:2], -1)


def _format_site(law: FieldLaw, site: int) -> str:
    return str(tuple(map(int, np.unravel_index(site, law.shape))))


def _check_support(name: str, values: np.ndarray, exempt: np.ndarray | None, law: FieldLaw) -> None:
    is_valid = np.array(
        [family.contains(layer) for family, layer in zip(law.families, values, strict=True)]
    )
    is_valid = is_valid if exempt is None else is_valid | exempt
    if not is_valid.all():
        layer, _, site = index = np.unravel_index(is_valid.argmin(), is_valid.shape)
        value = np.broadcast_to(values, is_valid.shape)[index]
        message = (
            f"{name} is {value:g} at site "
            f"{_format_site(law, int(site))}; it must be {law.families[layer].support_text}"
        )
        raise InputError(message, "outside_support", name=name, value=value, site=int(site))


def _validate_parameters(batch: FieldBatch) -> FieldBatch:
    """Return `batch`, with the mean of alpha replacing its non-finite values at frozen sites."""
    law, alpha = batch.law, batch.alpha
    draws, site_count = batch.field_count, law.n_sites
    if alpha.ndim != 3 or alpha.shape[1] not in (1, draws) or alpha.shape[2] not in (1, site_count):
        raise InputError(
            f"alpha has shape {alpha.shape}; it must be (statistics, 1 or {draws}, "
            f"1 or {site_count})",
            "shape_mismatch",
            name="alpha",
            expected=("statistics", draws, site_count),
            actual=alpha.shape,
        )
    # The kernels index these arrays without bounds checks.
    size, direction_count = law.layers[-1].stop, len(law.graph.directions)
    shapes = (len(alpha), law.beta.shape, law.coupling.shape)
    if shapes != (expected := (size, (direction_count, size, size), (size, size))):
        message = (
            f"len(alpha), beta.shape and coupling.shape are {shapes}; expected {expected} for "
            f"{size} statistic(s) and {direction_count} direction(s)"
        )
        raise InputError(message, "shape_mismatch", expected=expected, actual=shapes)
    if not (np.isfinite(law.beta).all() and np.isfinite(law.coupling).all()):
        message = "an interaction is not finite; every parameter must be a finite number"
        raise InputError(message, "invalid_values", name="beta")
    if np.isfinite(alpha).all():
        return batch
    is_finite, frozen_mask = np.isfinite(alpha).all(axis=0), batch.frozen_mask
    is_valid = is_finite if frozen_mask is None else is_finite | frozen_mask
    if not (is_valid.all() and is_finite.any()):
        site = _format_site(law, int(is_valid.argmin()) % site_count)
        message = f"alpha is not finite at site {site}; it must be finite at free sites"
        raise InputError(message, "invalid_values", name="alpha", site=site)
    mean_alpha = alpha[:, is_finite].mean(axis=1)[:, None, None]
    return replace(batch, alpha=np.where(is_finite, alpha, mean_alpha))


def _fix_sites(batch: FieldBatch, sites: np.ndarray, rng: np.random.Generator) -> FieldBatch:
    """Fix those of `sites` that are still free at their initial values."""
    law, fixed = batch.law, batch.fixed
    if fixed is None:
        fixed = np.full((len(law.families), 1, law.n_sites), np.nan)
    is_free = np.isnan(fixed[:, :, sites])
    if batch.excluded_mask is not None:
        is_free &= ~batch.excluded_mask[:, :, sites]
    if not is_free.any():
        return batch
    values = np.where(is_free, batch.draw_initial_values(rng, sites), fixed[:, :, sites])
    fixed = np.broadcast_to(fixed, (*values.shape[:2], law.n_sites)).copy()
    fixed[:, :, sites] = values
    return replace(batch, fixed=fixed)


def _fill_randomly(
    values: np.ndarray, family: Family, theta: np.ndarray, rng: np.random.Generator
) -> None:
    if family.is_two_state:
        indicators = rng.integers(2, size=len(values), dtype=np.uint8)
        values[:] = family.sample_given_indicator(indicators, theta, int(draw_key(rng)))
        return
    key, thetas = int(draw_key(rng)), np.repeat(theta, min(len(values), SITES_PER_CALL), axis=1)
    for first in range(0, len(values), SITES_PER_CALL):
        block = values[first : first + SITES_PER_CALL]
        block[:] = family.sample(thetas[:, : len(block)], key, first)[0]


def _get_extreme_value(family: Family, theta: np.ndarray, is_high: bool) -> float:
    """Return a value in the lower or upper tail of a site without neighbours."""
    if isinstance(family, MixedState):
        if not is_high:
            return family.atoms[0]
        off_atom = family.off_atom_family
        return float(off_atom.quantile(1 - _TAIL_PROBABILITY, theta[family.n_indicators :]))
    if family.measurement_scale == "circular":
        # The two ends of the support are one angle, so the high value is half a turn away.
        grid = family.support.grid()
        return float(grid[len(grid) // 2 * is_high])
    probability = 1 - _TAIL_PROBABILITY if is_high else _TAIL_PROBABILITY
    if not family.is_discrete:
        return float(family.quantile(probability, theta))
    lower, upper = family.support.lower, family.support.upper
    if is_high and not np.isfinite(upper):
        return max(float(family.quantile(probability, theta)), lower + 1)
    return float(upper if is_high else lower)
