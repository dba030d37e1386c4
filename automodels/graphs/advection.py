"""A multiscale lattice whose lagged parents move with the flow, as rain does in radar images."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from automodels.exceptions import InputError
from automodels.graphs.multiscale import MultiscaleLattice, Offsets
from automodels.graphs.optical_flow import advect_images, blur_images, estimate_velocity
from automodels.graphs.ordered import Regimes, Slot
from automodels.utils.validation import validate_range

CHANGE = "change"
# The derived planes. The parents' own means of the first three are features too.
_PLANES = ("upstream", "blurred", "earlier", "wide", CHANGE, "inflow")
_INDICATOR_PLANES = ("blurred odds", "wide odds", "inflow offset")
_NARROW_SIGMA, _CHANGE_SIGMA, _WIDE_SIGMA = 1.0, 2.0, 3.0


class AdvectedLattice(MultiscaleLattice):
    """A `MultiscaleLattice` on which the last three fields are advected before they act.

    Their velocity is estimated by optical flow from those fields alone, so the likelihood stays
    exact. ``previous=`` has a coefficient for the last field at the upstream point ("upstream"),
    for its means over about 1 and 3 sites ("blurred", "wide"), and for the blurred mean of the two
    fields before it ("earlier"). ``previous_neighbors=`` acts on "upstream", "blurred" and
    "earlier" at the nearest parents. An upstream point beyond the boundary takes the value at the
    boundary, and "inflow" repeats "blurred" at those sites only. A missing value takes that of an
    older field, or else a mean of the values nearby.

    Parameters
    ----------
    levels, radius, tied, parent_covariates, root_class, skip_missing
        As for `MultiscaleLattice`.
    velocity
        In rows and columns per time step. It applies where the fields show no motion, and
        throughout a simulation without observed values.
    fixed_velocity
        Always use `velocity`.
    velocity_error
        The standard deviation of the shift that each member of a forecast adds to the velocity.
    indicator
        Whether the first statistic is an indicator, as in `Hurdle`. Then ``previous=`` also acts on
        its local log-odds, on the local means of the other statistics where it is 1, and on an
        offset for the inflow.
    limit
        The statistics of earlier fields act as if their magnitude were at most this. A series then
        has a stationary distribution for any parameters. A forecast raises it above its history.
    regimes
        As for `MultiscaleLattice`, but each triple splits only the last bin of the one before. The
        slot "change" has the local root mean square of the changes between the advected fields.

    Examples
    --------
    >>> AdvectedLattice(1, regimes=[("nearest", 0, [0.5]), ("change", 1, [0.2])]).class_labels
    ('top nearest 0', 'top nearest 1 change 0', 'top nearest 1 change 1')
    """

    history_length = 3
    has_nested_regimes = True

    def __init__(
        self,
        levels: int = 3,
        *,
        velocity: Sequence[float] = (0.0, 0.0),
        fixed_velocity: bool = False,
        velocity_error: float = 0.0,
        indicator: bool = False,
        limit: float | None = None,
        radius: float = 1.5,
        tied: bool = False,
        regimes: Regimes = (),
        parent_covariates: Iterable[str] = (),
        root_class: bool = False,
        skip_missing: bool = True,
    ) -> None:
        if np.shape(velocity) != (2,):
            message = f"velocity is {velocity!r}; it must be 2 numbers, for rows and columns"
            raise InputError(message, "invalid_argument", name="velocity", value=velocity)
        self.velocity = tuple(validate_range("velocity", velocity).tolist())
        self.velocity_error = float(
            velocity_error and validate_range("velocity_error", velocity_error, 0)
        )
        self.limit = None if limit is None else float(validate_range("limit", limit, 0))
        self.fixed_velocity, self.indicator = bool(fixed_velocity), bool(indicator)
        self.plane_names = _PLANES + _INDICATOR_PLANES * self.indicator
        self.derived_count = len(self.plane_names)
        super().__init__(
            levels,
            radius=radius,
            tied=tied,
            regimes=regimes,
            parent_covariates=parent_covariates,
            root_class=root_class,
            skip_missing=skip_missing,
        )

    @property
    def description(self) -> str:
        """One line for a printed model."""
        return f"advected {super().description}"

    def _list_lagged_slots(
        self, first: int, nearest: Offsets, directions: dict[str, Offsets]
    ) -> list[tuple[Slot, Offsets]]:
        slots = [
            (
                Slot(
                    name,
                    None if name == CHANGE else "previous",
                    is_signed=name not in _PLANES,
                    reads_history=True,
                ),
                [(plane, 0, 0)],
            )
            for plane, name in enumerate(self.plane_names, 1)
        ]
        for index, name in enumerate(_PLANES[:3]):
            slot = Slot(f"{name} at parents", "previous_neighbors", first + index)
            slots.append((slot, [(1 + index, dy, dx) for _, dy, dx in nearest]))
        return slots

    def estimate_velocity(self, history: np.ndarray) -> np.ndarray:
        """Return the velocity (2, rows, columns) of fields in the layout of `derive_planes`."""
        fields = history[:0] if self.fixed_velocity else history
        frames = np.where(fields[..., 0] != 0, sum(np.moveaxis(fields[..., 1:], -1, 0)), np.nan)
        return estimate_velocity(frames, np.array(self.velocity))

    def derive_planes(self, history: np.ndarray, velocity: np.ndarray | None = None) -> np.ndarray:
        """Advect the earlier fields to the present, by default at their estimated velocity."""
        velocity = (
            self.estimate_velocity(history) if velocity is None else np.array(velocity, order="C")
        )
        planes = np.zeros((self.derived_count, history.shape[-1], *history.shape[1:3]))
        fields = []
        for age, field in enumerate(history[::-1], 1):
            images = np.moveaxis(field, -1, 0).copy()
            if not (is_absent := (images[0] == 0) | np.isnan(images[1])).all():
                np.copyto(images, 0.0, where=is_absent)
                if self.limit is not None:
                    images[1:].clip(-self.limit, self.limit, out=images[1:])
                fields.append(advect_images(images, velocity, float(age)))
        if fields:
            planes[:, 0] = 1
            self._summarize_fields(fields, _measure_inflow(velocity), planes[:, 1:])
        return np.moveaxis(planes, 1, -1)

    def link_planes(self, history: np.ndarray) -> sparse.coo_array:
        """Return the bilinear weights of the plane "upstream"; the smoothed planes stay fixed."""
        shape, size = history.shape[1:3], history[0, ..., 0].size
        points = (np.indices(shape) - self.estimate_velocity(history)).reshape(2, 1, size)
        corners = np.floor(points).astype(int) + np.indices((2, 2)).reshape(2, 4, 1)
        weights = (1 - abs(points - corners)).prod(axis=0).ravel()
        sources = np.ravel_multi_index(tuple(corners), shape, mode="clip").ravel()
        entries = weights, (np.tile(np.arange(size), 4), sources)
        return sparse.coo_array(entries, (self.derived_count * size, size))

    def _summarize_fields(
        self, fields: list[np.ndarray], inflow: np.ndarray, planes: np.ndarray
    ) -> None:
        """Fill `planes` from the advected fields, the newest first, with presence in channel 0."""
        upstream = _fill_absent(*fields)
        blurred, wide = blur_images(upstream, _NARROW_SIGMA), blur_images(upstream, _WIDE_SIGMA)
        older = [field[1:] + (1 - field[0]) * blurred for field in fields[1:]] or [blurred]
        earlier = blur_images((older[0] + older[-1]) / 2, _NARROW_SIGMA)
        squares = ((upstream - older[0]) ** 2 + (older[0] - older[-1]) ** 2) / len(older)
        change = blur_images(squares, _CHANGE_SIGMA)
        if self.indicator:
            # The constants bound the log-odds, and the ratios where few sites are non-zero.
            change /= wide[0].clip(0) + 0.02
            for plane, means in zip(planes[len(_PLANES) :], (blurred, wide), strict=False):
                fraction = means[0].clip(0, 1)
                plane[0] = np.log((0.01 + fraction) / (1.01 - fraction))
                plane[1:] = means[1:] / (fraction + 0.1)
            planes[-1, 0], planes[-1, 1:] = inflow, inflow * wide[1:]
        for plane, images in zip(
            planes,
            (upstream, blurred, earlier, wide, np.sqrt(change), inflow * blurred),
            strict=False,
        ):
            plane[:] = images


def _measure_inflow(velocity: np.ndarray) -> np.ndarray:
    """Return the distance of each site's upstream point beyond the boundary, up to 1."""
    rows, columns = np.ogrid[: velocity.shape[1], : velocity.shape[2]]
    y, x = rows - velocity[0], columns - velocity[1]
    squares = (y - y.clip(0, rows.max())) ** 2 + (x - x.clip(0, columns.max())) ** 2
    return np.sqrt(squares.clip(0, 1))


def _fill_absent(images: np.ndarray, *older: np.ndarray) -> np.ndarray:
    """Return the statistics of `images`, completed by the `older` ones or by nearby means."""
    if images[0].min() == 1:
        return images[1:]
    if older:
        return images[1:] + (1 - images[0]) * _fill_absent(*older)
    # Far from every present site, the mean of the field dominates.
    total = images.sum(axis=(1, 2), keepdims=True)
    nearby = blur_images(images, _WIDE_SIGMA) + 1e-4 * total / max(total[0].item(), 1.0)
    return images[1:] + (1 - images[0]) * nearby[1:] / np.maximum(nearby[0], 1e-12)
