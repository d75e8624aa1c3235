"""The optional hooks that describe an oracle, by purpose. Each has a default, and none is async."""

import math
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import islice, pairwise, permutations
from typing import Any, Protocol

import numpy as np

from rmo_async.budget import Cost
from rmo_async.oracles.query import Query
from rmo_async.oracles.service import Quote, Service
from rmo_async.oracles.style import Style

# Past this many pairs or queries, cells are counted from a sample and prices are not searched.
_MOST_WALKED = 250_000


class StoredImage(Protocol):
    """An image, as the journal needs it."""

    @property
    def digest(self) -> str: ...

    @property
    def media_type(self) -> str: ...

    def read(self) -> bytes: ...


class Cases(Service):
    """What there is to judge."""

    items: Sequence[str] = ()
    """The items that it can judge, if it knows them."""
    missing: Collection[tuple[str, Hashable]] = ()
    """(item, prompt) for each answer that an item failed to give."""
    prepares: bool = False
    """Whether a cell needs `Oracle.prepare`. Defining that sets this; an instance may unset it."""

    def cases(self, left: str, right: str) -> Sequence[Hashable] | None:
        """The ids that it can judge for this ordered pair. None: every call is a fresh draw.

        This, `prompt` and `task` may be called before `open`, and from any thread.
        """
        return None

    def prompt(self, case: Any) -> Hashable | None:
        """The prompt behind a case, or None if there is none."""
        prompt: Hashable = case
        return prompt

    def task(self, case: Any) -> str | None:
        return None

    def cluster(self, case: Any) -> Hashable | None:
        """Prompts with equal values, such as paraphrases, are one observation."""
        return None

    def count_cells(self, items: Sequence[str]) -> int:
        """A finite oracle's cases over all ordered pairs. Past 500 items, this default samples."""
        size = len(items)
        pairs = size * (size - 1)
        numbers: Iterable[int] = range(pairs)
        if pairs > _MOST_WALKED:
            numbers = np.random.default_rng(0).integers(pairs, size=_MOST_WALKED // 10).tolist()
        counts = [
            len(cases)
            for step, left in (divmod(number, size) for number in numbers)
            if (cases := self.cases(items[left], items[(left + step + 1) % size])) is not None
        ]
        return sum(counts) * pairs // len(counts) if counts else 0


class Keys(Cases):
    """When a stored verdict is still valid. `Service.identity` guards what the keys leave out."""

    def fingerprint(self) -> str:
        """Everything about the oracle, besides its version, that could change a verdict."""
        return self.name

    def key(self, query: Query) -> str:
        """Everything about the query that could change its verdict, but for a draw's seed."""
        # A numpy scalar prints differently from the plain value that it equals.
        case = query.case.item() if isinstance(query.case, np.generic) else query.case
        return repr((query.left, query.right, case))

    def contents(self, items: Sequence[str]) -> object:
        """A value whose `repr` changes when the table of cells does, which makes a new job.

        A new job still reuses stored verdicts. This default looks at a sample of the cells.
        """
        pairs = [(left, right, self.cases(left, right)) for left, right in pairwise(items[:50])]
        sample = (
            Query(left, right, cases[position])
            for left, right, cases in pairs
            if cases is not None and not self.prepares
            for position in range(0, len(cases), 1 + len(cases) // 20)
        )
        return [cases is None or len(cases) for *_, cases in pairs], list(map(self.key, sample))


class Prices(Cases):
    """What calls can cost."""

    def worst_case(self, query: Query) -> Cost:
        """The most that one call can cost. It is reserved before the call is sent."""
        return Cost(self.usd_per_call)

    def quote(self, items: Sequence[str]) -> Quote:
        """What judging everything would take, for a dry run. It must call nothing."""
        finite = len(items) < 2 or self.cases(items[0], items[1]) is not None
        calls = self.count_cells(items) if finite else math.inf
        if type(self).worst_case is Prices.worst_case or not self.price:
            return Quote(self, calls, self.price)
        return Quote(self, calls, self.dearest_call(items))

    def dearest_call(self, items: Sequence[str]) -> float | None:
        """For `quote`: the highest `worst_case` in dollars, or None if that is unknown."""
        if self.prepares:
            return None
        every = (
            Query(left, right, case)
            for left, right in permutations(items, 2)
            for cases in [self.cases(left, right)]
            for case in ([None] if cases is None else cases)
        )
        queries = list(islice(every, _MOST_WALKED + 1))
        return None if len(queries) > _MOST_WALKED else self.dearest_of(queries)

    def dearest_of(self, queries: Iterable[Query]) -> float | None:
        prices = [self.worst_case(query).usd for query in queries]
        return None if None in prices else max(filter(None, prices), default=0.0)


class Texts(Cases):
    """What was judged, for reports, the viewer and style control."""

    def source_id(self, case: Any) -> Hashable | None:
        """The prompt's id as the user's own files have it."""
        return self.prompt(case)

    def prompt_json(self, case: Any) -> object:
        """The prompt that is judged, as a JSON value for the journal to keep, or None."""
        return None

    def answer_json(self, item: str, case: Any) -> object:
        """The same for an item's answer. It is asked only once the cell has been prepared."""
        return None

    def images(self, case: Any, item: str | None = None) -> Sequence[StoredImage]:
        """Those in `prompt_json(case)`, or with `item`, those in `answer_json(item, case)`."""
        return ()

    def answer_cost(self, item: str) -> tuple[float | None, float | None]:
        """The mean dollars and seconds of the item's answers, if they are known."""
        return None, None

    def lengths(self, query: Query) -> tuple[int, int] | None:
        """The characters in the left and right answers, for the check of length bias."""
        return None

    def style(self, item: str, case: Any) -> Style | None:
        """The counts of the item's answer, for style control. It may be called from any thread."""
        return None
