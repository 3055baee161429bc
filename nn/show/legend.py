"""The key under a neuron diagram: how a weight's line shows its sign and size."""

from __future__ import annotations

from collections.abc import Iterable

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


def legend(largest: float, is_crowded: bool, notes: Iterable[str]) -> str:
    keys = [cell(text("weight ", 12, palette.MUTED))]
    for weight in (-largest, -largest / 4, largest / 4, largest):
        colour, width = weight_style(weight, largest, is_crowded)
        keys += [
            swatch(26, round(width), colour),
            cell(text(f"{'+' * (weight > 0)}{brief(weight, 2)}  ", 12), align="left"),
        ]
    return lines([table([keys], cellpadding=3), *(text(note, 11, palette.MUTED) for note in notes)])
