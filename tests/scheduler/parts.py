"""Small oracles and methods for watching the scheduler."""

import anyio

from rmo_async import Oracle
from rmo_async.protocol import Estimate, Request, RunEnded, Step
from rmo_async.stats.seeds import nth_uniform

PAIR = ["a", "b"]


class Probe(Oracle):
    """Scores by the query's seed, and notes every call. `act(query)` may raise or answer."""

    def __init__(self, name="probe", *, delay=0.0, cases=None, act=None, **options):
        super().__init__(name, **options)
        self.delay, self._cases, self.act = delay, cases, act
        self.queries, self.times, self.answered = [], [], []
        self.active = self.most_active = 0
        self.price_is_a_guess = False

    def identity(self):
        return {}  # Tests change its behaviour between runs on purpose.

    def cases(self, left, right):
        return self._cases

    async def compare(self, query):
        self.queries.append(query)
        self.times.append(anyio.current_time())
        self.active += 1
        self.most_active = max(self.most_active, self.active)
        try:
            if delay := self.delay(query) if callable(self.delay) else self.delay:
                await anyio.sleep(delay)
            outcome = self.act(query) if self.act else nth_uniform(query.seed, 0)
            self.answered.append(query)
            return outcome
        finally:
            self.active -= 1


class Script:
    """A method that asks for fixed requests, `ahead` at a time, and keeps what it was sent."""

    def __init__(self, requests, ahead=None):
        self.requests = list(requests)
        self.ahead = ahead or len(self.requests)
        self.seen = []

    def __call__(self, problem):
        self.seen, waiting, outstanding = [], list(self.requests), 0
        try:
            while True:
                ask = waiting[: self.ahead - outstanding]
                del waiting[: len(ask)]
                outstanding += len(ask)
                if not outstanding:
                    break
                replies = yield Step(ask, max(1, outstanding // 4))
                outstanding -= len(replies)
                self.seen += replies
        except RunEnded as ended:
            self.seen += ended.replies
        return Estimate(range(problem.size))


def draws(count, ahead=None, oracles=1):
    return Script([Request(number % oracles, 0, 1) for number in range(count)], ahead)


def cells(count, ahead=None):
    return Script([Request(0, 0, 1, case) for case in range(count)], ahead)


def raises(error):
    def act(query):
        raise error

    return act
