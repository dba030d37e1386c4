"""Parsing a delimited text table, and its columns as numbers, categories or labels."""

import csv
import io
import re
import unicodedata
from collections import Counter
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from automodels.data.axis_names import COLUMN_NAMES, ROW_NAMES, TIME_NAMES
from automodels.exceptions import Argument, InputError, Message
from automodels.files.base import ID_NAMES, ReadRequest, format_names
from automodels.files.fill_values import find_fill_value, make_fill_value_error
from automodels.utils.validation import validate_size

MAX_TABLE_BYTES = 500_000_000
UNNAMED_PREFIX = "unnamed_"
MISSING_HINT = t"if it marks a missing value, pass it as {Argument('missing')}"
_SAMPLED_ROWS = 60
_SEPARATORS = "\t;,| "
_MISSING_TEXTS = ("", ".", "na", "n/a", "#n/a", "nan", "null", "<na>")
# Separate pairs, so that the treatment labels N and F are not both read as 0.
_BOOLEAN_WORDS = (
    {"y": 1.0, "yes": 1.0, "n": 0.0, "no": 0.0},
    {"t": 1.0, "true": 1.0, "f": 0.0, "false": 0.0},
    {"present": 1.0, "absent": 0.0},
)
NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?")
# In 1,234 and 1.234, the mark may be a thousands separator or a decimal mark.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_HEADER_WORDS = {*ROW_NAMES, *COLUMN_NAMES, *ID_NAMES, *TIME_NAMES, "lon", "lat"} - {"t"}


class TextTable:
    """The cells under a header, as text. Errors name the line in the file."""

    def __init__(self, path: Path, request: ReadRequest) -> None:
        self.name, self.request = path.name, request
        text = _read_text(path)
        try:
            self._separator, start = _detect_format(text, path)
            cells = _split_cells(text, self._separator, start, path)
        except (csv.Error, pd.errors.ParserError) as error:
            message = f"{self.name} is not a readable table: {error}".strip()
            raise InputError(message, "invalid_file", path=path) from error
        if any(map(_count_nonempty, islice(_iter_records(text, self._separator), start))):
            request.log_info(
                f"The header of {self.name} is on line {start + 1}; those above are skipped."
            )
        header, cells = cells.iloc[0], cells.iloc[1:]
        is_used = (header != "") | (cells != "").any()
        self.columns = [name or f"{UNNAMED_PREFIX}{i + 1}" for i, name in header[is_used].items()]
        if all(map(NUMBER.fullmatch, self.columns)):
            message = f"{self.name} has no header: line {start + 1} must name the columns"
            raise InputError(message, "invalid_file", path=path, line=start + 1)
        name, count = Counter(self.columns).most_common(1)[0]
        if count > 1:
            message = f"the header of {self.name} names {name!r} {count} times"
            raise InputError(message, "duplicate_name", path=path, name=name)
        if cells.empty:
            raise InputError(f"{self.name} has no rows under its header", "invalid_file", path=path)
        self.lines = cells.index.to_numpy()
        self._cells = cells.loc[:, is_used].set_axis(self.columns, axis=1)

    def __len__(self) -> int:
        return len(self.lines)

    def check_cells(self, column: str, is_invalid: Any, cause: str, *hints: Message) -> None:
        """Raise for the first cell of `column` that is invalid, if any."""
        if len(rows := np.flatnonzero(is_invalid)):
            line, cell = int(self.lines[rows[0]]), self._cells[column].iloc[rows[0]][:60]
            message = f"line {line} of {self.name} has {column!r} = {cell!r}, {cause}"
            raise InputError(message, "invalid_cell", hints, line=line, column=column)

    def _encode_column(self, column: str) -> tuple[np.ndarray, pd.Series]:
        """Return the code of every row, and the text of every code that is not a missing value."""
        codes, texts = pd.factorize(self._cells[column].to_numpy())
        texts = pd.Series(texts, dtype=object)
        declared = [str(value).strip().lower() for value in self.request.missing]
        return codes, texts[~texts.str.lower().isin([*_MISSING_TEXTS, *declared])]

    def read_labels(self, column: str) -> np.ndarray:
        """Return a column of identifiers exactly as they are written."""
        labels = self._cells[column].to_numpy()
        self.check_cells(column, labels == "", "but every row needs one")
        return labels

    def read_text(self, column: str) -> np.ndarray:
        """Return a column of categories, with NaN where they are missing."""
        codes, texts = self._encode_column(column)
        return texts.reindex(codes).to_numpy()

    def is_numeric(self, column: str) -> bool:
        """Return whether most non-empty cells of a column are numbers, or yes and no."""
        codes, texts = self._encode_column(column)
        is_number = texts.str.fullmatch(r"[-+\u2212(<>]?[\d.,][\d.,'%)\seE+-]*").astype(bool)
        is_number &= ~texts.str.match(r"\d+[-.]\d+[-.]\d{4}|\d{4}-\d").astype(bool)
        return _is_majority(codes, is_number) or self.is_boolean(column)

    def is_boolean(self, column: str) -> bool:
        """Return whether most non-empty cells of a column are one pair of words for yes and no."""
        return _parse_booleans(*self._encode_column(column)) is not None

    def read_numbers(self, column: str, required: bool = False) -> np.ndarray:
        """Return a column as floats, with NaN for missing cells unless they are `required`."""
        codes, texts = self._encode_column(column)
        if (values := _parse_booleans(codes, texts)) is not None:
            self.request.log_info(f"In {column!r}, yes is 1 and no is 0.")
            cause = "which is neither yes nor no"
        else:
            texts = texts.str.replace("\u2212", "-")
            texts = self._convert_decimals(column, codes, texts)
            values = texts.where(texts.str.fullmatch(NUMBER.pattern.replace(",", "")))
            cause = "which is not a finite number"
        values = values.astype(np.float64)
        is_invalid = np.isin(codes, values.index[~np.isfinite(values)])
        self.check_cells(column, is_invalid, cause, MISSING_HINT)
        numbers = values[~values.isin(self.request.missing)].reindex(codes).to_numpy()
        self.check_cells(column, required and np.isnan(numbers), "but every row needs a number")
        return numbers

    def read_values(self, column: str, required: bool = False) -> np.ndarray:
        """Return `read_numbers`, and reject an undeclared fill value."""
        numbers = self.read_numbers(column, required)
        self.check_fill_values([column], numbers[:, None])
        return numbers

    def check_fill_values(self, columns: list[str], values: np.ndarray) -> None:
        """Reject an undeclared fill value in `values`, of shape (rows, columns)."""
        if self.request.check_fill and (fill := find_fill_value([values])) is not None:
            row, column = np.argwhere(values == fill)[0]
            subject = f"{columns[column]!r} on line {self.lines[row]} of {self.name}"
            raise make_fill_value_error(subject, fill)

    def read_covariates(self, columns: list[str]) -> dict[str, np.ndarray]:
        """Return the valid columns. An invalid one is only logged, since no model may use it."""
        covariates = {}
        for name in columns:
            read_column = self.read_values if self.is_numeric(name) else self._read_categories
            try:
                covariates[name] = read_column(name)
            except InputError as error:
                self.request.log_omitted_covariate(name, error)
        return covariates

    def _read_categories(self, column: str) -> np.ndarray:
        texts = self._encode_column(column)[1]
        lowered = texts.str.lower().sort_values(kind="stable")
        if len(variants := texts[lowered.index[lowered.duplicated(keep=False)]]):
            names = format_names(variants[:2])
            self.request.log_info(f"In {column!r}, {names} are different categories.")
        return self.read_text(column)

    def _convert_decimals(self, column: str, codes: np.ndarray, texts: pd.Series) -> pd.Series:
        """Convert decimal commas to points; raise if the mark may be a thousands separator."""
        marked = {mark: texts[texts.str.contains(mark, regex=False)] for mark in ".,"}
        mark = self.request.decimal or max(marked, key=lambda mark: len(marked[mark]))
        is_grouped = len(marked[mark]) > 0 and marked[mark].str.fullmatch(_GROUPED).all()
        if self.request.decimal is None and is_grouped and self._infer_decimal_mark(texts) != mark:
            hint = t"remove it if so, else pass {Argument('decimal', repr(mark))}"
            is_invalid = np.isin(codes, marked[mark].index)
            self.check_cells(column, is_invalid, f"where {mark!r} may group thousands", hint)
        if mark == "," and len(marked[mark]):
            self.request.log_info(f"Commas in the numbers of {self.name} are decimal marks.")
        return texts.str.translate(str.maketrans(".,", ",.")) if mark == "," else texts

    def _infer_decimal_mark(self, texts: pd.Series) -> str | None:
        """Return the decimal mark of an ambiguous column, if other columns determine it."""
        marks = self._unambiguous_marks
        # In a column with 980, 1.037 may mean 1037, unless commas separate the cells.
        is_ambiguous = self._separator == ";" or texts.str.fullmatch(r"\d{3}").any()
        if not marks and (self._separator == "," or not is_ambiguous):
            return "."
        return marks[0] if len(marks) == 1 else None

    @cached_property
    def _unambiguous_marks(self) -> list[str]:
        """The decimal marks that the table's unambiguous numbers use."""
        cells = pd.unique(self._cells.to_numpy().ravel())
        text = "".join(c for c in cells if NUMBER.fullmatch(c) and not _GROUPED.fullmatch(c))
        return [mark for mark in ".," if mark in text]


def _parse_booleans(codes: np.ndarray, texts: pd.Series) -> pd.Series | None:
    """Return 1 for yes, 0 for no and NaN for other texts, or None for another kind of column."""
    lowered = texts.str.lower()
    for words in _BOOLEAN_WORDS:
        values = lowered.map(words)
        # Among the treatments P and K, N is nitrogen rather than "no".
        if _is_majority(codes, values.notna()) and (values.nunique() == 2 or not values.hasnans):
            return values
    return None


def _is_majority(codes: np.ndarray, text_mask: pd.Series) -> bool:
    """Return whether the distinct texts in `text_mask` fill most of the non-empty cells."""
    counts = np.bincount(codes)[text_mask.index]
    return bool(counts[text_mask].sum() > counts.sum() / 2)


def _read_text(path: Path) -> str:
    hint = "save the table as NetCDF"
    validate_size(f"{path.name} has", path.stat().st_size, MAX_TABLE_BYTES, "bytes", hint)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path.name} is not UTF-8 text (byte {error.start}); save a table as CSV in UTF-8, "
            "or give a NetCDF, .npy or image file its usual suffix",
            "unsupported_format",
            path=path,
        ) from error
    # Without Unicode normalization, one category could silently become two.
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _iter_records(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _count_nonempty(record: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in record)


def _detect_format(text: str, path: Path) -> tuple[str, int]:
    """Return the separator that splits most of the first rows evenly, and the header's index."""
    formats = []
    for separator in _SEPARATORS:
        records = enumerate(_iter_records(text, separator))
        sample = dict(islice(((i, r) for i, r in records if _count_nonempty(r)), _SAMPLED_ROWS))
        if widths := Counter(len(record) for record in sample.values() if len(record) > 1):
            formats.append((2 * max(widths.values()) >= len(sample), separator, sample))
    if not formats:
        message = f"{path.name} is not a table: no tab, semicolon, comma or space splits it"
        raise InputError(message, "unsupported_format", path=path)
    # Spaces and decimal commas split the rows of other formats too, so the first match wins.
    _, separator, sample = max(formats, key=lambda entry: entry[0])
    return separator, _find_header(sample)


def _find_header(records: dict[int, list[str]]) -> int:
    """Return the index of the header among the first non-empty records."""
    # A title fills fewer cells than the data rows. A header may leave its first cell empty.
    min_count = np.median([_count_nonempty(record) for record in records.values()]) - 1
    rows = {i: r for i, r in records.items() if _count_nonempty(r) >= max(2, min_count)} or records
    width, candidates = len(rows[max(rows)]), list[int]()
    for index, record in rows.items():
        cells = {cell.strip().lower() for cell in record}
        has_number = any(map(NUMBER.fullmatch, cells))
        if cells & _HEADER_WORDS:
            # Notes such as "Year,1975" use a header's words too.
            is_complete = len(record) == width and _count_nonempty(record[1:]) >= min_count
            if is_complete and not (candidates and has_number):
                return index
            candidates.append(index)
        elif len(record) == width and has_number:
            break
    return min(candidates or rows)


def _split_cells(text: str, separator: str, start: int, path: Path) -> pd.DataFrame:
    """Return the stripped cells from the header on, indexed by line, without empty rows."""
    records = enumerate(islice(_iter_records(text, separator), start, None), start + 1)
    width = len(next(records)[1])
    for line, record in records:
        # pandas would pad a short row, and so hide a cell that is in the wrong column.
        excess = record if len(record) < width else record[width:]
        if excess and _count_nonempty(excess):
            message = (
                f"line {line} of {path.name} has {len(record)} cells, "
                f"but the header on line {start + 1} has {width}"
            )
            raise InputError(message, "invalid_file", path=path, line=line)
    cells = pd.read_csv(
        io.StringIO(text),
        sep=separator,
        header=None,
        skiprows=start,
        usecols=range(width),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    cells = cells.set_axis(cells.index + start + 1).apply(lambda column: column.str.strip())
    return cells[(cells != "").any(axis=1)]
