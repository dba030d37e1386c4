"""Matching sites by label."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from automodels.exceptions import InputError


def fill_masked(values: Any, fill_value: float) -> Any:
    """Replace the masked entries of a masked array; return any other input unchanged."""
    if not np.ma.isMaskedArray(values):
        return values
    return np.where(np.ma.getmaskarray(values), fill_value, values.data)


def reject_masked(values: Any, name: str) -> None:
    """Raise ValueError if `values` is a masked array with a masked entry."""
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        index = np.argwhere(np.atleast_1d(values.mask))[0, 0]
        message = f"{name} has a masked entry at index {index}; remove or fill it"
        raise InputError(message, "invalid_values", name=name, index=index)


def convert_to_index(labels: Iterable) -> pd.Index:
    """Return a flat index, in which a tuple is one label."""
    if isinstance(labels, pd.MultiIndex):
        return labels.to_flat_index()
    reject_masked(labels, "the array of labels")
    values = np.array(labels) if hasattr(labels, "dtype") else list(labels)
    return pd.Index(values, tupleize_cols=False)


def validate_labels(labels: Iterable, owner: str) -> pd.Index:
    """Return an index without missing or duplicated labels."""
    index = convert_to_index(labels)
    if index.hasnans:
        position = int(index.isna().argmax())
        message = f"{owner} has an empty label at position {position}"
        raise InputError(message, "invalid_values", name=owner, index=position)
    if not index.is_unique:
        duplicates = index[index.duplicated()].unique()
        message = f"{owner} has duplicated labels: {format_labels(duplicates)}"
        raise InputError(message, "duplicate_name", name=duplicates[0])
    return index


def is_positional(labels: pd.Index) -> bool:
    """Whether the labels are 0 to n - 1 in order, as a library's default identifiers are."""
    return labels.equals(pd.RangeIndex(len(labels)))


def is_permuted_range(labels: pd.Index) -> bool:
    """Whether the labels are 0 to n - 1 in another order."""
    is_complete = (labels.unique().get_indexer(pd.RangeIndex(len(labels))) >= 0).all()
    return bool(is_complete) and not is_positional(labels)


def format_labels(labels: pd.Index) -> str:
    """Quote the first few labels for a message."""
    rest = f" and {len(labels) - 5:,} more" if len(labels) > 5 else ""
    return ", ".join(map(repr, labels[:5].tolist())) + rest


def match_labels(
    expected: pd.Index, labels: Iterable, owner: str = "the data", other: str = "the graph"
) -> np.ndarray:
    """Find the position in `labels` of each of `expected`; the two sets must be equal."""
    actual = validate_labels(labels, owner)
    positions = actual.get_indexer(expected)
    missing, extra = expected[positions < 0], actual[expected.get_indexer(actual) < 0]
    mismatches = [f"missing from {owner}: {format_labels(missing)}"] if len(missing) else []
    mismatches += [f"not in {other}: {format_labels(extra)}"] if len(extra) else []
    if mismatches:
        message = f"the labels of {owner} do not match {other}; {'; '.join(mismatches)}"
        raise InputError(message, "label_mismatch", missing=missing.tolist(), extra=extra.tolist())
    return positions


def align_numbered_sites(labels: Iterable, site_count: int | None, owner: str) -> np.ndarray:
    """Like `match_labels`, for sites that are only numbered 0 to n - 1 by default.

    Another order is accepted only from an index named ``site``: any other may be the stale index
    of a sorted table. The caller checks the number of labels.
    """
    index = validate_labels(labels, owner)
    is_permuted = is_permuted_range(index)
    if is_permuted and getattr(labels, "name", None) == "site":
        return match_labels(pd.RangeIndex(site_count or len(index)), index, owner)
    if is_positional(index) or site_count not in (None, len(index)):
        return np.arange(len(index))
    hint = (
        "if its labels are the graph's site numbers, sort it with sort_index() or sortby()"
        if is_permuted
        else "otherwise build the graph with labels"
    )
    message = (
        f"the graph has no labels of its own and counts from 0, but {owner} has the labels "
        f"{format_labels(index)}, so the order of its sites is ambiguous; if the graph was built "
        "from these rows in this order, drop the labels with reset_index(drop=True) or "
        f"to_numpy(); {hint}"
    )
    raise InputError(message, "label_mismatch", labels=index)


def encode_labels(labels: pd.Index) -> dict[str, tuple[str, np.ndarray]]:
    """Return the labels as a variable: as JSON if tuples or of mixed type."""
    if not labels.inferred_type.startswith("mixed"):
        return {"label": ("node", labels.to_numpy())}
    texts = [json.dumps(label, default=np.generic.item) for label in labels]
    return {"label_json": ("node", np.array(texts, object))}


def decode_labels(variables: Mapping) -> Iterable | None:
    """Invert `encode_labels`."""
    if "label_json" in variables:
        return [convert_to_tuples(json.loads(text)) for text in variables["label_json"].values]
    return variables["label"].values if "label" in variables else None


def convert_to_tuples(value: Any) -> Any:
    """Turn the nested lists of decoded JSON into tuples."""
    return tuple(map(convert_to_tuples, value)) if isinstance(value, list) else value
