"""An opening round robin, for runs that may be stopped long before the method ends.

One duel can eat a small budget whole, which would leave the other items unseen.
"""

import math

from rmo_async.methods.duels.arena import Arena
from rmo_async.methods.papers.sorters.round_robin import round_robin
from rmo_async.protocol import Routine

SHARE_OF_NEED = 1 / 20
"""What the opening round may add to a run that does reach its end."""
_DRAWS_FOR_A_PAIR = 64


def opening_round(arena: Arena, spare: float, notes: list[str]) -> Routine[None]:
    """Spend up to `spare` draws on it, and say so in `notes`."""
    if draws := int(min(spare, _DRAWS_FOR_A_PAIR * math.comb(arena.problem.size, 2))):
        notes.append(
            f"The budget may not suffice, so up to {draws:,} draws were first spread over the "
            "pairs, to order the items that the method might not reach."
        )
        yield from round_robin(arena, draws)
