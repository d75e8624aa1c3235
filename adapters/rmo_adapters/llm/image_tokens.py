"""The input tokens of one image, by its size and the rule that the model's maker publishes."""

import math
import re
from typing import NamedTuple

from rmo_async.data import Image

_MOST_TILES = 8
_MOST_PATCHES = 30_000
_FRAMING = 16
"""Room for the tokens that open and close an image."""


class ImageTokens(NamedTuple):
    typical: int
    most: int


def image_tokens(model: str, image: Image) -> ImageTokens:
    """The rule goes by the model's name, so that it also holds behind a gateway."""
    typical, most = _by_rule(model.lower(), image.width, image.height)
    return ImageTokens(math.ceil(typical), math.ceil(most) + _FRAMING)


def _by_rule(model: str, width: int, height: int) -> tuple[float, float]:
    def squares(side: float, scale: float = 1.0) -> int:
        return math.ceil(width * scale / side) * math.ceil(height * scale / side)

    # OpenAI's older models fit an image within 2,048 by 768 pixels, and count tiles of 512.
    tiles = squares(512, min(1.0, 2048 / max(width, height), 768 / min(width, height)))
    patches = min(squares(32), _MOST_PATCHES)
    if "gpt-4o-mini" in model:
        return 2833 + 5667 * tiles, 2833 + 5667 * _MOST_TILES
    if small := re.search(r"(?:gpt-[\d.]+|\bo4)-(mini|nano)", model):
        for_a_patch = 2.46 if small[1] == "nano" else 1.72
        return for_a_patch * min(patches, 1536), for_a_patch * patches
    if re.search(r"gpt-4|gpt-5(?:\.1)?(?![.\d])|\bo[13]\b", model):
        return 85 + 170 * tiles, 85 + 170 * _MOST_TILES
    if re.search(r"gpt-\d", model):
        return 1.2 * patches, 1.2 * patches
    if "claude" in model:
        # Newer models count patches of 28 pixels, and older ones a token for 750 pixels.
        tokens = min(max(squares(28), width * height / 750), 4784)
        return tokens, tokens
    if re.search(r"gemini-[12]\b", model):
        crops = squares(min(max(min(width, height) / 1.5, 256), 768))
        # Google calls its formula for the crops rough, so the bound allows twice as many.
        return 258 * (crops if max(width, height) > 384 else 1), 258 * 2 * crops
    if "gemini" in model:
        return 1120, 2240  # At the default resolution, and at the highest.
    # Any model may be behind an unknown name. Pixtral's patches of 16 pixels are the smallest.
    return min(squares(28), 2500), max(2833 + 5667 * tiles, min(squares(16), 1.2 * _MOST_PATCHES))
