"""The score test for equal parameters in all blocks of a lattice.

It needs only the common estimate, so it includes blocks that have no estimate.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from automodels.covariance.sandwich import estimate_pooled_variance
from automodels.covariance.score_clusters import get_cluster_offsets
from automodels.data.groups import make_groups
from automodels.data.model_data import ModelData
from automodels.estimation.fitting import estimate_parameters
from automodels.estimation.origin import find_shift
from automodels.exceptions import Argument, EstimateError, InputError
from automodels.hypotheses.boundary_sites import exclude_boundary_sites
from automodels.hypotheses.graph_kinds import check_undirected
from automodels.hypotheses.result import HypothesisTest
from automodels.model import AutoModel
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.results import Fit
from automodels.utils.linalg import compute_whitening

# Windows within a block estimate the variance of its total score with a relative bias that does not
# decrease with the number of blocks, and that alone would reject on large images. If dependence
# extends beyond the neighbors, the bias is larger and known to be negative.
_SHORT_RANGE_BIAS, _LONG_RANGE_BIAS = 0.02, 0.15
_MIN_SITES_PER_PARAMETER = 8
_MAX_LISTED_BLOCKS = 6
_LARGER_BLOCKS_HINT = "choose larger blocks"


def stationarity_test(
    model: AutoModel, data: Any, blocks: int | tuple[int, int] = 65, **fit_keywords: Any
) -> HypothesisTest:
    """Test that all blocks of a lattice have the same parameters, by a score statistic.

    A block without an estimate, such as one without a zero, is tested like any other. Sites on the
    boundary of the field serve only as neighbors.

    Parameters
    ----------
    model, data
        Batch dimensions of the data, such as time, are pooled within a block.
    blocks
        The side of a block, or (rows, columns). Sites beyond the last whole block are not tested.
    **fit_keywords
        As for ``model.fit``, except ``by``.

    Returns
    -------
    HypothesisTest
        Its ``fit`` has the estimates of the blocks. Its ``effect`` has the estimate of the whole
        field, the lowest and highest of the blocks, and their ``spread``: the standard deviation
        between blocks that their standard errors do not account for.
    """
    check_undirected("stationarity_test", model.graph)
    if blocks is None or fit_keywords.get("by") is not None:
        message = t"stationarity_test needs {Argument('blocks')}, and takes no by="
        raise InputError(message, "invalid_grouping", ["test each field alone"])
    fit = model.fit(data, blocks=blocks, **fit_keywords)
    parameters = fit.model_data.structure.parameters
    interior = exclude_boundary_sites(fit.model_data)
    likelihood = PseudoLikelihood(interior, fit.groups)
    minimum = _MIN_SITES_PER_PARAMETER * parameters.size
    if (site_count := int(likelihood.site_counts.max())) < minimum:
        raise InputError(
            t"{Argument('blocks', repr(blocks))} leaves {site_count} usable sites in a block, but "
            t"the test needs at least {minimum}",
            "blocks_too_small",
            [_LARGER_BLOCKS_HINT],
            site_count=site_count,
            minimum=minimum,
        )
    vector = common_vector = _estimate_common_vector(interior, fit, fit_keywords.get("priors"))
    if shift := find_shift(likelihood, None):
        likelihood = PseudoLikelihood(shift.model_data, fit.groups)
        vector = shift.shift_vector(vector)
    statistic, df, denominator_df, pvalue = _run_score_test(likelihood, vector)

    labels = pd.Index(parameters.labels, name="parameter")
    by_block = pd.DataFrame(fit.estimates.vectors, columns=labels)
    variances = pd.DataFrame(np.linalg.diagonal(fit.estimates.covariance), columns=labels)
    std = (by_block.var() - variances.mean()).clip(lower=0) ** 0.5
    effect = pd.DataFrame({"whole": common_vector}, labels)
    effect = effect.assign(lowest=by_block.min(), highest=by_block.max(), spread=std)
    block_count = np.count_nonzero(likelihood.site_counts)
    null = f"stationarity, the same parameters in all {block_count} blocks"
    notes = _describe_failed_blocks(fit)
    return HypothesisTest(null, statistic, df, denominator_df, pvalue, effect, fit, notes)


def _estimate_common_vector(interior: ModelData, fit: Fit, priors: Any) -> np.ndarray:
    """Fit one vector to the sites in blocks, with the boundary sites only if it needs them."""
    is_in_block = np.add(*get_cluster_offsets(fit.groups)[-2:]) >= 0

    def estimate_vector(data: ModelData) -> np.ndarray:
        data = data.with_likelihood_mask(is_in_block)
        return estimate_parameters(data, make_groups(data), priors=priors).vectors[0]

    try:
        return estimate_vector(interior)
    except EstimateError:
        return estimate_vector(fit.model_data)


def _run_score_test(
    likelihood: PseudoLikelihood, vector: np.ndarray
) -> tuple[float, int, float, float]:
    """Return the statistic, the numerator and denominator degrees of freedom, and the p-value."""
    blocks, size = np.flatnonzero(likelihood.site_counts > 0), len(vector)
    if len(blocks) < 2:
        raise InputError(
            f"stationarity needs at least 2 blocks with data, but there is {len(blocks)}; "
            "choose smaller blocks",
            "insufficient_data",
            block_count=len(blocks),
        )
    vectors = np.tile(vector, (likelihood.groups.size, 1))
    information = likelihood(vectors[blocks], blocks).information
    with np.errstate(all="ignore"):
        scores, counts = (part[blocks] for part in likelihood.compute_cluster_scores(vectors))

    # The scores of a block are scaled by its information, which varies with covariates, missing
    # values and the boundary. Directions in which a block has no information are dropped.
    whiten = compute_whitening(information.sum(axis=0)).whiten
    eigenvalues, axes = np.linalg.eigh(whiten @ information @ whiten.T)
    site_fractions = likelihood.site_counts[blocks, None] / likelihood.site_counts.sum()
    is_identified = eigenvalues > 1e-6 * site_fractions
    scales = np.sqrt(np.where(is_identified, eigenvalues, 1))[:, None]
    axes = axes * is_identified[:, None]
    scaled = scores.reshape(len(blocks), -1, size) @ (whiten.T @ (axes / scales) @ axes.mT)
    variance, dof = estimate_pooled_variance(
        scaled.reshape(scores.shape), counts, (axes @ axes.mT).mean(axis=0), likelihood.clusters
    )

    # The statistic is the residual of the block totals after the best common parameter change.
    block_variance = axes.mT @ variance @ axes + np.eye(size) * ~is_identified[:, None]
    weights = np.linalg.solve(np.linalg.cholesky(block_variance), axes.mT)
    response = np.matvec(weights, scaled.sum(axis=1)).ravel()
    design = (weights @ (axes * scales) @ axes.mT).reshape(len(response), -1)
    change, _, rank, _ = np.linalg.lstsq(design, response)
    statistic = float(np.sum((response - design @ change) ** 2))
    df = int(is_identified.sum() - rank)
    if df < 1 or dof <= size + 3:
        message = f"the blocks have too little information to compare {size} parameters"
        raise EstimateError(message, "uninformative_blocks", [_LARGER_BLOCKS_HINT], df=df, dof=dof)

    # Neighbors at most double the variance; the divisor is the inflation by sampling noise.
    max_eigenvalue = np.linalg.eigvalsh(variance)[-1] / (1 + np.sqrt(size / dof)) ** 2
    bias = _LONG_RANGE_BIAS * max(float(1 - 2 / max_eigenvalue), 0)
    # Match an F distribution to the mean and variance of a Lawley-Hotelling trace, with the bias.
    inflation = (dof + df / size - size - 1) * (dof - 1) / ((dof - size - 3) * (dof - size))
    unbiased_df = 4 + (df + 2) / (inflation - 1)
    denominator_df = 1 / (1 / unbiased_df + (_SHORT_RANGE_BIAS + bias / 2) ** 2 / 2)
    mean = df * dof / (dof - size - 1) * (1 + bias)
    ratio = statistic / mean * denominator_df / (denominator_df - 2)
    return statistic, df, denominator_df, float(special.fdtrc(df, denominator_df, ratio))


def _describe_failed_blocks(fit: Fit) -> tuple[str, ...]:
    """List the blocks without an estimate, in one note per reason."""
    table = fit.reason.to_dataframe("reason").assign(has_data=fit.estimates.site_counts > 0)
    notes = []
    for (reason, has_data), rows in table[table.reason != ""].groupby(["reason", "has_data"]):
        corners = ", ".join(f"({y}, {x})" for y, x in rows.index[:_MAX_LISTED_BLOCKS])
        corners += ", ..." * (len(rows) > _MAX_LISTED_BLOCKS)
        role = "counted in the test but not in the table" if has_data else "omitted"
        notes.append(f"No estimate in {len(rows)} of the blocks, {role}, at {corners}: {reason}.")
    return tuple(notes)
