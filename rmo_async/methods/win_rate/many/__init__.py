"""`win-rate` for very many items, or many texts on one prompt. It estimates, and proves nothing.

Its time and memory follow the items and the calls, never the pairs. See docs/many-items.md.
"""

from rmo_async.methods.win_rate.many.run import ManyItems, likely_calls, on_one_prompt

__all__ = ["ManyItems", "likely_calls", "on_one_prompt"]
