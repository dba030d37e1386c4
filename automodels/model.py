"""`AutoModel`: a declaration whose methods delegate to the packages below it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import xarray as xr

from automodels.constraints import AdmissibleSet
from automodels.data.formulas import parse_formula
from automodels.data.groups import make_groups
from automodels.data.model_data import get_admissible_set, get_structure, prepare_data
from automodels.data.rounding import check_rounding
from automodels.data.simulation_data import prepare_simulation_data
from automodels.estimation.fitting import describe_method, estimate_parameters
from automodels.families import Family
from automodels.graphs import Graph, Neighborhood
from automodels.prediction.simulate import simulate_fields
from automodels.priors.defaults import describe_default_priors
from automodels.results import Fit
from automodels.specification import printing
from automodels.specification.declaration import make_declaration
from automodels.specification.interaction_signs import classify_interactions
from automodels.symbolic.evaluation import evaluate_energy, evaluate_log_pseudolikelihood

if TYPE_CHECKING:
    import pymc as pm

type Params = Mapping[Any, Any]


class AutoModel:
    r"""A Markov random field whose conditionals belong to an exponential family.

    With $B$ the family's statistics, site $i$ has, given all others, the natural parameter
    $\theta_i = \alpha + \sum_j \beta_{ij} B(x_j)$, where $\beta_{ji} = \beta_{ij}^\top$.

    Parameters
    ----------
    family
        The conditional family of a site, or a dict of them for sites with several variables.
    graph
        A ``Lattice`` or a ``Graph``. By default, sites have no neighbours, as for replicated pairs.
    alpha
        One entry for each statistic: a name (free), a number (fixed), or a formula such as
        ``"a ~ 1 + altitude"``. A name used twice is tied. By default, every entry is free.
    beta
        A matrix of names and numbers, in which a name has one value for each direction, or a dict
        of matrices by direction, in which a name has one value. By default, every entry that can be
        admissible is free. With several families, ``alpha`` and ``beta`` are dicts by variable;
        the key ``("x", "y")`` joins two variables at one site, and ``("x", "y", "neighbors")``
        along edges.
    isotropic
        Give each name one value for all directions.
    centered
        Subtract from each neighbour's statistic its mean under alpha alone, so that alpha keeps
        its meaning as the interaction grows. By default only a ``Categorical`` model without
        templates is centred, which makes it invariant to relabelling.
    previous, previous_neighbors
        Matrices through which a site's own and its neighbours' statistics one time step earlier
        enter its natural parameter.

    Examples
    --------
    >>> import automodels as am
    >>> model = am.AutoModel(
    ...     am.MixedState(am.HalfNormal()), am.Lattice(), alpha=["a", "b"], beta=[["c", 0], [0, 0]]
    ... )
    >>> field = model.simulate({"a": 0.6, "b": 3, "c": [0.5, 0.5]}, (64, 64), random_seed=1)
    >>> list(model.fit(field).summary().index)
    ['a', 'b', 'c[horizontal]', 'c[vertical]']

    References
    ----------
    Bouthemy, Hardouin, Piriou and Yao (2006). Mixed-state auto-models and motion texture modeling.
    """

    def __init__(
        self,
        family: Family | Mapping[str, Family],
        graph: Neighborhood | None = None,
        alpha: Any = None,
        beta: Any = None,
        *,
        isotropic: bool = False,
        centered: bool | None = None,
        previous: Any = 0,
        previous_neighbors: Any = 0,
    ) -> None:
        self.declaration = make_declaration(
            family,
            Graph.isolated() if graph is None else graph,
            alpha,
            beta,
            previous=previous,
            previous_neighbors=previous_neighbors,
            isotropic=isotropic,
            centered=centered,
        )
        for formula in self.declaration.formulas.values():
            parse_formula(formula)
        # Deriving the admissible set rejects a template that can never be admissible.
        self.admissibility  # noqa: B018

    @property
    def family(self) -> Family | dict[str, Family]:
        """The family, or the dict of families."""
        return self.declaration.to_arguments()["family"]

    @property
    def graph(self) -> Neighborhood:
        """The lattice or graph."""
        return self.declaration.graph

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The names of the free parameters."""
        return get_structure(self.declaration).parameters.names

    @property
    def admissibility(self) -> AdmissibleSet:
        """The admissible set on a lattice of any size, with each formula as one number."""
        return get_admissible_set(get_structure(self.declaration), None)

    def replace(self, **changes: Any) -> AutoModel:
        """Return a model with some of the constructor's arguments changed."""
        return AutoModel(**(self.declaration.to_arguments() | changes))

    def is_admissible(
        self, params: Params, shape: Sequence[int] | None = None, *, covariates: Any = None
    ) -> bool:
        """Whether the parameters are certified to give a joint distribution.

        Parameters
        ----------
        params
            A dict or a Dataset.
        shape
            The lattice's size. By default, the parameters must be admissible for every size.
        covariates
            The covariates at which a model with formulas must be admissible.
        """
        admissible_set = self._get_admissible_set(shape, covariates)
        vector = admissible_set.structure.parameters.to_vector(params)
        return bool(admissible_set.is_admissible(vector))

    def interactions(self, params: Params) -> dict[str, str]:
        """Classify each interaction as cooperative, competitive, mixed or none."""
        structure = get_structure(self.declaration)
        without_formulas = {**params, **dict.fromkeys(self.declaration.formulas, 0)}
        return classify_interactions(structure, structure.parameters.to_vector(without_formulas))

    def energy(
        self, data: Any, params: Params, *, covariates: Any = None, outside: Any = None
    ) -> Any:
        """Return the log joint density less its constant, summed over the fields.

        The base measure is included. Numbers give a float, and tensors a PyTensor expression.
        """
        return evaluate_energy(self.declaration, data, params, covariates, outside)

    def log_pseudolikelihood(
        self, data: Any, params: Params, *, covariates: Any = None, outside: Any = None
    ) -> Any:
        """Return the sum of the log conditionals of the sites whose neighbours are all observed.

        Numbers give a float, and tensors a PyTensor expression.
        """
        return evaluate_log_pseudolikelihood(self.declaration, data, params, covariates, outside)

    def simulate(
        self,
        params: Params,
        shape: Sequence[int] | None = None,
        *,
        draws: int | None = None,
        sweeps: int | None = None,
        init: Any = "random",
        covariates: Any = None,
        given: Any = None,
        outside: Any = None,
        steps: int | None = None,
        random_seed: Any = None,
    ) -> Any:
        """Draw fields from the model.

        Parameters
        ----------
        params
            A dict or a Dataset. A Dataset with batch dimensions, such as a posterior, gives a
            field for each set of values.
        shape
            The lattice's size, unless ``given`` or labelled covariates imply it.
        draws
            The number of independent fields, along a dimension ``draw``.
        sweeps
            The number of Gibbs sweeps. By default, the method and length are chosen and verified.
        init
            ``"random"``, ``"empty"``, ``"full"`` or a field.
        covariates
            A Dataset, DataFrame or dict for the formulas of alpha.
        given
            Fields whose values are conditioned on, with NaN at the sites to draw.
        outside
            True at the sites that do not exist. They have no edges and are NaN in the result.
        steps
            The number of times, for a model in which a field depends on the one before.
        random_seed
            An integer or a Generator. It gives the same fields on any number of threads.

        Returns
        -------
        DataArray, or Dataset for several families
            Its attributes record the method.

        Raises
        ------
        ValueError
            If the parameters are not admissible.
        ConvergenceError
            If ``sweeps`` is None and convergence could not be shown.
        """
        model_data = prepare_simulation_data(
            self.declaration,
            shape,
            steps=steps,
            covariates=covariates,
            given=given,
            outside=outside,
        )
        fields = simulate_fields(
            model_data, params, draws=draws, sweeps=sweeps, init=init, random_seed=random_seed
        )
        is_single_site = not self.graph.directions and self.graph.n_sites is None and shape is None
        return fields.squeeze("site") if is_single_site and fields.sizes["site"] == 1 else fields

    def fit(
        self,
        data: Any,
        by: str | Sequence[str] | None = None,
        blocks: int | tuple[int, int] | None = None,
        priors: Any = None,
        covariates: Any = None,
        *,
        outside: Any = None,
        likelihood: str = "pseudo",
        random_seed: Any = None,
    ) -> Fit:
        """Estimate the parameters within the admissible set.

        Parameters
        ----------
        data
            An array or an xarray object, which may be lazy. A lattice lies on the dimensions ``y``
            and ``x``, or else on the last two. NaN is an unobserved site: it and its neighbours
            give no conditional. Batch dimensions share one set of parameters.
        by
            Batch dimensions along which each field gets its own parameters. The leading axis of
            an unlabelled array is called ``"field"``.
        blocks
            Fit each complete block of this side, or of (rows, columns), separately. Sites at a
            block's border keep their true neighbours.
        priors
            A dict of priors by name, for the MAP estimate. Omitted names get the default priors.
        covariates
            A Dataset, DataFrame or dict for the formulas of alpha.
        outside
            True at the sites that do not exist, and so have no edges.
        likelihood
            ``"pseudo"``, ``"exact"``, or ``"coding"`` for Besag's coding estimator.
        random_seed
            For the exact likelihood, where it needs Monte Carlo.

        Raises
        ------
        EstimateError
            If no estimate exists. With ``by`` or ``blocks`` that one fit gets NaN instead.
        """
        by = (by,) if isinstance(by, str | int) else tuple(dict.fromkeys(by or ()))
        model_data = prepare_data(
            self.declaration, data, covariates=covariates, outside=outside, by=by
        )
        check_rounding(model_data)
        groups = make_groups(model_data, len(by), blocks)
        estimates = estimate_parameters(model_data, groups, likelihood, priors, random_seed)
        method = describe_method("exact" if self.graph.is_ordered else likelihood, priors)
        return Fit(self, model_data.copy(), groups, estimates, method)

    def sample(
        self,
        data: Any,
        priors: Any = None,
        likelihood: str = "calibrated",
        *,
        covariates: Any = None,
        outside: Any = None,
        log_likelihood: bool = False,
        **sample_keywords: Any,
    ) -> xr.DataTree:
        """Sample the posterior.

        Parameters
        ----------
        data, covariates, outside
            As for ``fit``.
        priors
            A dict of priors by name. Omitted names get the defaults that ``print`` shows.
        likelihood
            ``"calibrated"`` is the pseudo-likelihood adjusted so that intervals cover;
            ``"pseudo"`` is the plain one, whose intervals are too narrow; ``"exact"`` is the
            joint likelihood, and is slower. On an ordered graph ``"pseudo"`` is ``"exact"``, and
            the adjustment only guards against a wrong model.
        log_likelihood
            Add each site's log conditional, for ``az.loo``.
        **sample_keywords
            Passed to ``pm.sample``: ``draws``, ``tune``, ``chains``, ``random_seed`` and so on.
        """
        from automodels import posterior

        model_data = prepare_data(self.declaration, data, covariates=covariates, outside=outside)
        return posterior.sample_posterior(
            model_data, priors, likelihood, log_likelihood, sample_keywords
        )

    def to_pymc(
        self,
        data: Any,
        priors: Any = None,
        likelihood: str = "calibrated",
        *,
        covariates: Any = None,
        outside: Any = None,
    ) -> pm.Model:
        """Return the PyMC model that ``sample`` runs; the parameters are those of ``sample``."""
        from automodels import posterior

        model_data = prepare_data(self.declaration, data, covariates=covariates, outside=outside)
        return posterior.build_pymc_model(model_data, priors, likelihood)

    def potential(
        self,
        name: str,
        data: Any,
        params: Params,
        *,
        blocks: int | tuple[int, int] | None = None,
        covariates: Any = None,
        outside: Any = None,
    ) -> Any:
        """Add the plain log pseudo-likelihood to the enclosing ``pm.Model``.

        ``params`` may contain any tensors. They broadcast against the data, with a parameter's own
        dimension last; with ``blocks``, against the blocks of ``fit`` in place of the sites. The
        potential is minus infinity where they are not admissible.
        """
        from automodels import posterior

        model_data = prepare_data(self.declaration, data, covariates=covariates, outside=outside)
        return posterior.add_potential(name, model_data, params, blocks)

    def observed(
        self,
        name: str,
        data: Any,
        params: Params,
        *,
        covariates: Any = None,
        sweeps: int | None = None,
    ) -> Any:
        """Add complete fields to the enclosing ``pm.Model`` as an observed variable.

        The posterior is that of ``potential``. PyMC's predictive sampling draws whole fields, with
        ``sweeps`` as in ``simulate``.
        """
        from automodels import posterior

        model_data = prepare_data(self.declaration, data, covariates=covariates)
        return posterior.add_observed(name, model_data, params, sweeps)

    def admissible_variables(
        self,
        free: Any = None,
        *,
        dims: str | Sequence[str] = (),
        shape: Sequence[int] | None = None,
        covariates: Any = None,
    ) -> dict[str, Any]:
        """Add parameters that are always admissible to the enclosing ``pm.Model``.

        Parameters
        ----------
        free
            Any real tensor whose last axis has an entry for each row of ``Fit.summary``. It is
            mapped smoothly onto the admissible set. By default, it is standard normal.
        dims
            The names of its other axes, along which there is one set of parameters each.
        shape, covariates
            As for ``is_admissible``.
        """
        from automodels import posterior

        return posterior.add_admissible_variables(
            self._get_admissible_set(shape, covariates), free, dims
        )

    def prior_variables(
        self, data: Any, priors: Any = None, *, covariates: Any = None, outside: Any = None
    ) -> dict[str, Any]:
        """Add parameters with the priors of ``sample`` to the enclosing ``pm.Model``."""
        from automodels import posterior

        model_data = prepare_data(self.declaration, data, covariates=covariates, outside=outside)
        return posterior.add_prior_variables(model_data, priors)

    def posterior_predictive(
        self,
        data: Any,
        idata: xr.DataTree,
        draws: int | None = None,
        *,
        kind: str = "conditional",
        covariates: Any = None,
        outside: Any = None,
        random_seed: Any = None,
    ) -> xr.DataTree:
        """Return ``idata`` with the groups that ArviZ's predictive plots need.

        Parameters
        ----------
        data, covariates, outside
            As they were given to ``sample``.
        draws
            The number of replicates in all chains together: by default 100, or one for each draw
            if ``idata`` has a log-likelihood.
        kind
            ``"conditional"`` draws each site given its observed neighbours. ``"joint"`` draws whole
            fields, which a fit to real data may fail to resemble though its conditionals are good.
        """
        from automodels import posterior

        model_data = prepare_data(self.declaration, data, covariates=covariates, outside=outside)
        return posterior.sample_posterior_predictive(model_data, idata, draws, kind, random_seed)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, AutoModel)
            and self.declaration.to_arguments() == other.declaration.to_arguments()
        )

    def __hash__(self) -> int:
        return hash(get_structure(self.declaration).parameters)

    def __repr__(self) -> str:
        structure = get_structure(self.declaration)
        conditions = self.admissibility.format_conditions()
        priors = describe_default_priors(structure)
        return printing.format_text(self.declaration, structure.parameters, conditions, priors)

    def _repr_latex_(self) -> str:
        return printing.format_latex(
            self.declaration, self.admissibility.format_conditions(latex=True)
        )

    def _get_admissible_set(self, shape: Any, covariates: Any) -> AdmissibleSet:
        if shape is None and covariates is None and not self.declaration.formulas:
            return self.admissibility
        model_data = prepare_simulation_data(self.declaration, shape, covariates=covariates)
        return model_data.admissible_set
