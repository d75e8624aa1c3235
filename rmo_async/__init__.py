"""Rank items from noisy pairwise verdicts, with few calls, and say what is proven."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
