"""TOP: Algorithm 2 of Mohajer, Suh and Elmahdy (2017). Groups' winners meet in a heap."""

from rmo_async.methods.duels.arena import Arena
from rmo_async.methods.duels.single_oracle import majority
from rmo_async.methods.papers.sorters.knock_out import knock_out
from rmo_async.methods.papers.sorters.state import SortState
from rmo_async.methods.steps import side_by_side
from rmo_async.protocol import Routine


def heap_of_groups(state: SortState, votes: int) -> Routine[None]:
    arena, places = state.arena, state.places
    items = arena.shuffled()
    groups = [items[start::places] for start in range(places)]
    group_of = {item: group for group in groups for item in group}
    heap = yield from side_by_side(knock_out(arena, group, votes) for group in groups)
    # The nodes of one depth head separate subtrees, so they can sink side by side.
    for depth in reversed(range(places.bit_length() - 1)):
        nodes = range(2**depth - 1, 2 ** (depth + 1) - 1)
        yield from side_by_side(_sink(arena, heap, node, votes) for node in nodes)
    while heap:
        state.leaders.append(best := heap[0])
        if len(state.leaders) == places:
            return
        group_of[best].remove(best)
        if group_of[best]:
            heap[0] = yield from knock_out(arena, group_of[best], votes)
        else:
            heap[0] = heap[-1]
            heap.pop()
        yield from _sink(arena, heap, 0, votes)


def _sink(arena: Arena, heap: list[int], node: int, votes: int) -> Routine[None]:
    """The paper's Heapify."""
    while (child := 2 * node + 1) < len(heap):
        if child + 1 < len(heap):
            better = yield from majority(arena.match(heap[child], heap[child + 1]), votes)
            child += better != heap[child]
        if (yield from majority(arena.match(heap[node], heap[child]), votes)) == heap[node]:
            return
        heap[node], heap[child] = heap[child], heap[node]
        node = child
