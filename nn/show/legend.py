"""The key under a neuron diagram: what the lines and letters mean, and what is left out."""

from __future__ import annotations

from nn.show.columns import Column
from tinygraph.show import palette
from tinygraph.show.markup import cell, lines, swatch, table, text
from tinygraph.show.numerals import brief


def weight_style(weight: float, largest: float, is_crowded: bool) -> tuple[str, float]:
    """The colour and width of a weight's line."""
    if weight == 0:
        return palette.FAINT, 0.5
    if not abs(weight) <= largest:  # NaN or infinite
        return palette.INK, 1.0
    strength = abs(weight) / largest
    colour = palette.POSITIVE if weight > 0 else palette.NEGATIVE
    if is_crowded:  # the weak ones step back
        opacity = round(255 * (0.25 + 0.75 * strength))
        return f"{colour}{opacity:02x}", 0.4 + 2.6 * strength
    return colour, 0.5 + 3.5 * strength


def legend(columns: list[Column], largest: float, is_crowded: bool, notes: list[str]) -> str:
    keys = [cell(text("weight ", 12, palette.MUTED))]
    for weight in (-largest, -largest / 4, largest / 4, largest):
        colour, width = weight_style(weight, largest, is_crowded)
        keys += [
            swatch(26, round(width), colour),
            cell(text(f"{'+' * (weight > 0)}{brief(weight, 2)}  ", 12), align="left"),
        ]

    rules = ["A threshold θ is subtracted from the weighted sum β."]
    if has_hidden := len(columns) > 2:
        rules = ["Thresholds are subtracted from the weighted sums α and β."]
    if columns[-1].signals is not None:
        meaning = "g = −∂E/∂β" + " and e = −∂E/∂α" * has_hidden
        rules.append(f"Signals are negative gradients: {meaning}.")
    small_print = [text(line, 11, palette.MUTED) for line in (*rules, *notes)]
    return lines([table([keys], cellpadding=3), *small_print])
