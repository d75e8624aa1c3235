"""An oracle that says what it was told to."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import TypeAlias, Unpack

from rmo_async.errors import InputError
from rmo_async.oracles.oracle import Oracle, OracleOptions, Query, Verdict
from rmo_async.oracles.service import Retry

Outcome: TypeAlias = float | Verdict | Exception
Script: TypeAlias = Mapping[tuple[str, str], Outcome | Sequence[Outcome]]

QUICK_RETRY = Retry(first_delay=0.001, max_delay=0.01)


class ScriptedOracle(Oracle):
    def __init__(
        self,
        script: Script | Sequence[str],
        *,
        name: str = "scripted",
        cases: Sequence[Hashable] | None = None,
        **options: Unpack[OracleOptions],
    ) -> None:
        """`script` lists the items best first, or maps (left, right) to what `compare` does.

        That is a score or verdict to return, an exception to raise, or a list of them to take in
        turn, whose last one repeats. An entry also serves the swapped pair, mirrored, unless that
        has its own. `queries` keeps all that was asked.
        """
        options.setdefault("usd_per_call", 0.0)
        options.setdefault("retry", QUICK_RETRY)
        super().__init__(name, **options)
        if isinstance(script, Mapping):
            self.items = list(dict.fromkeys(item for pair in script for item in pair))
        else:
            self.items = list(script)
            script = dict.fromkeys(combinations(self.items, 2), 1.0)
        self._script = {
            pair: list(entry) if isinstance(entry, Sequence) else [entry]
            for pair, entry in script.items()
        }
        if not all(self._script.values()):
            raise InputError(f"Oracle {name!r}: a pair's list of outcomes is empty.")
        self.repeatable = options.get("repeatable", True) and all(
            sum(not isinstance(one, Exception) for one in entry) <= 1
            for entry in self._script.values()
        )
        self._cases = cases
        self._turns = Counter[tuple[str, str]]()
        self.queries: list[Query] = []

    def cases(self, left: str, right: str) -> Sequence[Hashable] | None:
        return self._cases

    def key(self, query: Query) -> str:
        pair = self._entry(query)
        return repr((query[:3], pair, self._script[pair]))

    async def compare(self, query: Query) -> float | Verdict:
        self.queries.append(query)
        pair = self._entry(query)
        outcomes = self._script[pair]
        outcome = outcomes[min(self._turns[pair], len(outcomes) - 1)]
        self._turns[pair] += 1
        if isinstance(outcome, Exception):
            raise outcome.with_traceback(None)
        if pair == query[:2]:
            return outcome
        if isinstance(outcome, Verdict):
            return replace(outcome, score=1 - outcome.score)
        return 1 - outcome

    def _entry(self, query: Query) -> tuple[str, str]:
        for pair in ((query.left, query.right), (query.right, query.left)):
            if pair in self._script:
                return pair
        raise InputError(f"The script of {self.name!r} has no entry for {query[:2]}.")
