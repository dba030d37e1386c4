"""Rejecting the tests and comparisons that an ordered graph does not support."""

from collections.abc import Iterable

from automodels.exceptions import UnsupportedError
from automodels.graphs import Neighborhood


def check_undirected(function_name: str, *graphs: Neighborhood) -> None:
    """Raise UnsupportedError if one of `graphs` is ordered."""
    for graph in graphs:
        if graph.is_ordered:
            raise UnsupportedError(
                f"{function_name} needs an undirected graph, and this one is ordered "
                f"({graph.description})",
                "unsupported_model",
                ["linear_test, equality_test and compare accept ordered models"],
            )


def check_same_kind(function_name: str, graphs: Iterable[Neighborhood]) -> None:
    """Raise UnsupportedError if some of `graphs` are ordered and others are not."""
    if len({graph.is_ordered for graph in graphs}) > 1:
        raise UnsupportedError(
            f"{function_name} cannot mix ordered and undirected models: the former condition a "
            "site on its parents, and the latter on all other sites",
            "unsupported_model",
        )
