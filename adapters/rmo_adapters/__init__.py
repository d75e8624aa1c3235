"""The built-in oracles. They use only what `rmo_async` offers to anyone."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
