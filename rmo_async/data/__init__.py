"""Prompts, answers and recorded votes, and the readers of their files."""

import lazy_loader

# The names that an adapter may use are listed in __init__.pyi. Each is imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
