"""LaTeX for names, text and the formulas of statistics."""

import re

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "_&%$#{}"} | dict.fromkeys("\\^~<>", " ")
)
_SYMBOLS = {
    "lambda_max": r"\lambda_{\max}",
    "1{": r"\mathbf{1}\{",
    "}": r"\}",
    "!=": r"\ne ",
    "<=": r"\le ",
    ">=": r"\ge ",
}
_SYMBOL = re.compile("|".join(map(re.escape, _SYMBOLS)))
_OPERATOR = re.compile(r"(?<![A-Za-z\\])(min|max|inf|sum|log|exp|sin|cos)(?![A-Za-z])")


def format_words(words: str) -> str:
    """Typeset upright text, escaped so that a user's label cannot be a command."""
    return rf"\text{{{words.translate(_ESCAPES)}}}"


def format_symbol(word: str) -> str:
    """Typeset a name such as ``b12`` or ``d_star`` as a symbol, and any other as text."""
    if parts := re.fullmatch(r"([A-Za-z])(\d*)(_star)?", word):
        return parts[1] + (f"_{{{parts[2]}}}" if parts[2] else "") + ("^*" if parts[3] else "")
    return format_words(word)


def format_formula(plain: str) -> str:
    """Translate the relations, indicators and functions of a formula in plain text."""
    return _OPERATOR.sub(r"\\\1", _SYMBOL.sub(lambda symbol: _SYMBOLS[symbol[0]], plain))
