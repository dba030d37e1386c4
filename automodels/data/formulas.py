"""Parsing the formulas of alpha, and validating them before their design matrix is built."""

import ast
import math
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from automodels.exceptions import InputError
from automodels.specification.parameters import validate_parameter_count
from automodels.utils.validation import validate_size

MAX_DESIGN_VALUES = 1 << 29
MATH_FUNCTIONS = {
    name: getattr(np, name) for name in ("abs", "clip", "cos", "log1p", "sin", "sqrt")
}
_BASIS_FUNCTIONS = ("bs", "cc", "cr", "poly")
_STATEFUL_FUNCTIONS = ("C", "center", "scale", *_BASIS_FUNCTIONS)
# A formula may come from a saved file, so it may call these functions and no others.
_ALLOWED_FUNCTIONS = frozenset(
    {"I", "exp", "log", "log10", "log2", *_STATEFUL_FUNCTIONS, *MATH_FUNCTIONS}
)
_ALLOWED_NODES = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Load, ast.List, ast.Tuple, ast.keyword, ast.Call),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)
_BITWISE_OPERATORS = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.Invert, ast.LShift, ast.RShift)
_QUOTED_OR_CALLED = re.compile(r"`.*?`|\{.*?\}|(?<=\w)\((?:[^()^]|\([^()^]*\))*\)")

type _Levels = Mapping[str, list[Any] | None]


class Factor:
    """The syntax tree of one Formulaic factor, and the names of the covariates that it uses."""

    def __init__(self, factor: Any) -> None:
        from formulaic.utils.code import sanitize_variable_names

        self.expression: str = factor.expr
        self.is_lookup = factor.eval_method.value == "lookup"
        self._aliases: dict[str, str] = {}
        self._nodes: list[ast.AST] = [ast.Name(factor.expr)] if self.is_lookup else []
        if factor.eval_method.value == "python":
            code = sanitize_variable_names(factor.expr, {}, self._aliases)
            self._nodes = list(ast.walk(ast.parse(code, mode="eval")))
        self._calls = [node for node in self._nodes if isinstance(node, ast.Call)]
        # Formulaic's list of variables omits the arguments of center() and similar transforms.
        callee_nodes = [node for call in self._calls for node in ast.walk(call.func)]
        self.variable_names = {
            self._aliases.get(node.id, node.id)
            for node in self._nodes
            if isinstance(node, ast.Name) and node not in callee_nodes
        }

    @property
    def is_arithmetic(self) -> bool:
        """Whether the factor uses only covariates, operators and the allowed functions."""
        callees = [call.func for call in self._calls]
        return all(
            ast.unparse(callee).removeprefix("np.") in _ALLOWED_FUNCTIONS for callee in callees
        ) and all(isinstance(node, _ALLOWED_NODES) or node in callees for node in self._nodes)

    @property
    def is_elementwise(self) -> bool:
        """Whether the factor is a real function of one row, without a state such as a mean."""
        names = {ast.unparse(call.func).removeprefix("np.") for call in self._calls}
        return not self.requires_integers and names.isdisjoint(_STATEFUL_FUNCTIONS)

    @property
    def requires_integers(self) -> bool:
        """Whether the factor labels categories by its values or applies a bitwise operator."""
        is_bitwise = any(isinstance(node, _BITWISE_OPERATORS) for node in self._nodes)
        return is_bitwise or self.expression.startswith("C(")

    @property
    def basis_size(self) -> int:
        """The degree or ``df`` of a polynomial or spline, or else 1."""
        sizes = [
            argument.value
            for call in self._calls
            if ast.unparse(call.func) in _BASIS_FUNCTIONS
            for argument in call.args[1:2]
            + [keyword.value for keyword in call.keywords if keyword.arg in ("df", "degree")]
            if isinstance(argument, ast.Constant) and isinstance(argument.value, int)
        ]
        return max(sizes, default=1)

    def adds_booleans(self, boolean_names: Collection[str]) -> bool:
        """Return whether the factor adds two comparisons or boolean covariates."""

        def is_boolean(node: ast.AST) -> bool:
            match node:
                case ast.Name(id=name):
                    return self._aliases.get(name, name) in boolean_names
                case ast.BinOp(op=ast.BitAnd() | ast.BitOr() | ast.BitXor() | ast.Mult()):
                    return is_boolean(node.left) and is_boolean(node.right)
                case ast.UnaryOp(op=ast.Invert()):
                    return is_boolean(node.operand)
            return isinstance(node, ast.Compare)

        return any(
            is_boolean(node.left) and is_boolean(node.right)
            for node in self._nodes
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add)
        )

    def find_levels(self, table: pd.DataFrame) -> list[Any] | None:
        """Return the values that a categorical factor takes, or None for a numeric factor."""
        from formulaic.transforms import TRANSFORMS
        from formulaic.utils.stateful_transforms import stateful_eval

        expression = self.expression
        if self.is_lookup:
            column = table[expression]
            return None if column.dtype.kind in "biuf" else column.unique().tolist()
        if not expression.startswith("C("):
            return None
        declared: list[Any] = []

        def record_levels(values: Any, *_: Any, levels: Any = (), **__: Any) -> Any:
            declared.extend(levels)
            return values

        context = {**TRANSFORMS, **MATH_FUNCTIONS, **dict(table.items()), "C": record_levels}
        try:
            with np.errstate(all="ignore"):
                evaluated = stateful_eval(expression, context, {}, {}, None)
            values = pd.unique(np.ravel(evaluated)).tolist()
        except (TypeError, ValueError) as error:
            message = f"cannot evaluate {expression}: {error}"
            raise InputError(message, "invalid_formula", expression=expression) from None
        if declared and (undeclared := set(values) - set(declared)):
            label = undeclared.pop()
            message = f"{expression} takes the value {label!r}, not in its levels"
            raise InputError(message, "label_mismatch", expression=expression, label=label)
        return values


class ParsedFormula(NamedTuple):
    """A Formulaic formula, and the factors of all its terms."""

    terms: Any
    factors: list[Factor]

    def list_variables(self, *, integer_only: bool = False) -> list[str]:
        """Return the names of all covariates used, or of those that must keep an integer dtype."""
        factors = [f for f in self.factors if f.requires_integers or not integer_only]
        return sorted({name for factor in factors for name in factor.variable_names})

    def select_terms(self, terms: list[Any]) -> ParsedFormula:
        """Return the formula that has only some of the terms."""
        expressions = {factor.expr for term in terms for factor in term.factors}
        return ParsedFormula(terms, [f for f in self.factors if f.expression in expressions])


def parse_formula(formula: str) -> ParsedFormula:
    """Parse the right-hand side of a formula, rejecting any code but arithmetic on covariates."""
    import formulaic

    try:
        terms = formulaic.Formula(formula, _ordering="none")
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        cause = str(error).splitlines()[0]
        message = f"cannot read the formula {formula!r}: {cause}"
        raise InputError(message, "invalid_formula", formula=formula) from None
    if not isinstance(terms, formulaic.SimpleFormula) or not len(terms):
        message = f"the formula {formula!r} must be a sum of terms, as in '1 + altitude'"
        raise InputError(message, "invalid_formula", formula=formula)
    # At the top level these are operators on terms, which would silently drop the power.
    if re.search(r"\^|(?<!\))\*\*", _QUOTED_OR_CALLED.sub("", formula)):
        message = f"the formula {formula!r} has a power; write it as I(x**2)"
        raise InputError(message, "invalid_formula", formula=formula)
    factors = [Factor(factor) for term in terms for factor in term.factors]
    for factor in factors:
        if not factor.is_arithmetic:
            raise InputError(
                f"the formula contains {factor.expression!r}, but may only use covariates, "
                f"arithmetic and the functions {', '.join(sorted(_ALLOWED_FUNCTIONS))}",
                "invalid_formula",
                expression=factor.expression,
            )
    return ParsedFormula(terms, factors)


def validate_design(
    formula: ParsedFormula, encoding: Any, table: pd.DataFrame, row_count: int
) -> None:
    """Validate the complete rows ``table``, out of ``row_count``, against a fit's ``encoding``."""
    boolean_names = {name for name, dtype in table.dtypes.items() if dtype.kind == "b"}
    for factor in formula.factors:
        if factor.adds_booleans(boolean_names):
            raise InputError(
                f"{factor.expression} adds two booleans, which NumPy evaluates as a logical or; "
                "write 1 * (...) for one of them to count, or use |",
                "invalid_formula",
                expression=factor.expression,
            )
    levels = {factor.expression: factor.find_levels(table) for factor in formula.factors}
    _check_design_size(formula, levels, row_count)
    if encoding is not None:
        _check_levels(encoding, levels)


def _check_design_size(formula: ParsedFormula, levels: _Levels, row_count: int) -> None:
    widths = {name: max(len(values) - 1, 1) for name, values in levels.items() if values}
    widths = {factor.expression: factor.basis_size for factor in formula.factors} | widths
    column_count = sum(math.prod(widths[f.expr] for f in term.factors) for term in formula.terms)
    subject = f"the formula {str(formula.terms)!r}"
    validate_parameter_count(column_count, subject)
    subject += f" has {column_count:,} columns of {row_count:,} rows, or"
    hint = "use fewer terms, levels or fields"
    validate_size(subject, column_count * row_count, MAX_DESIGN_VALUES, "values", hint)


def _check_levels(encoding: Any, levels: _Levels) -> None:
    """Reject values that Formulaic would encode as the reference category, or as a number."""
    fitted = {f.expr: list(contrast.levels) for f, contrast in encoding.factor_contrasts.items()}
    for expression, values in levels.items():
        if (values is None) != (expression not in fitted):
            kinds = ["categorical", "numeric"][:: 1 if values is None else -1]
            message = f"{expression} was {kinds[0]} in the fit, but is now {kinds[1]}"
            raise InputError(
                message, "invalid_type", expression=expression, expected=kinds[0], actual=kinds[1]
            )
        # True equals 1 in Python, but not in Formulaic.
        known = {(level, isinstance(level, bool | np.bool)) for level in fitted.get(expression, ())}
        for value in values or ():
            if (value, isinstance(value, bool)) not in known:
                raise InputError(
                    f"{expression} has the category {value!r}, but the fitted categories are "
                    f"{fitted[expression]}",
                    "label_mismatch",
                    expression=expression,
                    label=value,
                    available=fitted[expression],
                )
