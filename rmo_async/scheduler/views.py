"""Shows an oracle to a method: by position, and with nothing that does I/O."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

from rmo_async.errors import InputError
from rmo_async.oracle import Oracle
from rmo_async.protocol import OracleView


def view_of(oracle: Oracle, items: Sequence[str]) -> OracleView:
    known = set(oracle.items or items)
    judged = [item for item in items if item in known]
    finite = len(judged) < 2 or oracle.cases(judged[0], judged[1]) is not None
    if not finite and len(judged) < len(items):
        stranger = next(item for item in items if item not in known)
        raise InputError(f"Oracle {oracle.name!r} does not know the item {stranger!r}.")
    cases = lru_cache(2**16)(cases_by_position(oracle, items))
    first = cases(*map(items.index, judged[:2])) if finite and len(judged) > 1 else ()
    if len(first) and not isinstance(oracle.prompt(first[0]), Hashable):
        raise InputError(
            f"Oracle {oracle.name!r}: cases must be ids, such as strings or numbers, "
            f"not {first[0]!r:.80}."
        )
    return OracleView(
        oracle.name,
        oracle.weight,
        oracle.price,
        finite,
        cases,
        oracle.prompt,
        oracle.task,
        slow=any(service.batcher for service in (oracle, *oracle.suppliers())),
        style=lambda item, case: oracle.style(items[item], case) if items[item] in known else None,
    )


def cases_by_position(
    oracle: Oracle, items: Sequence[str]
) -> Callable[[int, int], Sequence[Hashable]]:
    known = set(oracle.items or items)

    def cases(left: int, right: int) -> Sequence[Hashable]:
        if items[left] not in known or items[right] not in known:
            return ()
        found = oracle.cases(items[left], items[right])
        if found is None or not (type(found) is list or _goes_by_position(found)):
            raise InputError(
                f"Oracle {oracle.name!r}: cases() must return a list for every pair, or None for "
                f"every pair. For {items[left]!r} and {items[right]!r} it gave {found!r:.80}."
            )
        return found

    return cases


def _goes_by_position(cases: object) -> bool:
    # A dict or a pandas Series would look a position up as a label.
    return hasattr(cases, "__getitem__") and not hasattr(cases, "keys")
