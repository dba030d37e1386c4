"""Number formats in which rounding never changes the result of a comparison."""


def format_against(value: float, reference: float, digits: int = 2) -> str:
    """Format ``value`` with enough significant digits to keep its order against ``reference``."""
    texts = (f"{value:.{count}g}" for count in range(digits, 18))
    order = (value < reference, value > reference)
    return next(
        text for text in texts if (float(text) < reference, float(text) > reference) == order
    )


def format_percentage(fraction: float, threshold: float = 1, unit: str = "%") -> str:
    """Format a fraction in percent, never rounded to 0 or to ``threshold``."""
    return f"{float(format_against(100 * fraction, 100 * threshold)):g}{unit}"
