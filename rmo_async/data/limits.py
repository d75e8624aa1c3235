"""The most that the readers accept. docs/data.md lists these."""

from rmo_async.protocol import MAX_ITEMS, MAX_ITEMS_WITH_PAIRS

MAX_FILE_BYTES = 4 * 2**30
"""Counted after decompression."""
MAX_ROW_CHARACTERS = 8 * 2**20
MAX_LOG_CHARACTERS = 2**28
"""Of a `.json` file that is one object, and of one sample in a `.eval` file."""
MAX_NESTING = 100
"""Of one cell."""
MAX_COLUMNS = 16_384
MAX_ROWS = 10_000_000
MAX_TITLE_ROWS = 100
MAX_NAME_CHARACTERS = 100_000
"""Long, because a plain text is its own name."""
MAX_TEXT_CHARACTERS = 1_000_000
"""Of one prompt, answer or reference, all turns together."""
MAX_IMAGE_BYTES = 20 * 2**20
MAX_IMAGE_PIXELS = 50_000_000
MAX_DATASET_CHARACTERS = 2**31
MAX_PROMPTS = 200_000
MAX_MODELS = MAX_ITEMS_WITH_PAIRS
MAX_TEXTS = MAX_ITEMS
"""Plain texts to rank."""
MAX_SCORE_CELLS = 50_000_000
"""Models times prompts."""
MAX_COUNT = 10**15
