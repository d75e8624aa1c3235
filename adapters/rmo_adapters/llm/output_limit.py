"""How far a judge lowers its limit on output when the dollar cap is tight.

A call reserves a reply as long as its limit, and one whose outcome is unknown is charged that much.
The full limit is about twenty times a usual reply. With it, a few server errors would use up a
small cap, and a batch could hold only a small part of what the cap covers.
"""

from dataclasses import dataclass
from math import ceil

from rmo_adapters.llm.completion import Completion
from rmo_async import Cost, TryAgain

_HEADROOM = 2
"""A lowered limit is at least this many times the longest reply so far."""
_LONGEST_OVER_TYPICAL = 2
"""A guess, until there are replies."""
_FIRST_SHARE, _LEAST_SHARE = 1 / 4, 1 / 16
"""No limit is below these shares of the full one: before any reply, and afterwards."""
_SHARE_OF_THE_CAP = 1 / 200
"""A call whose worst case is below this share of the dollars left keeps the full limit."""


@dataclass
class OutputLimit:
    may_lower: bool = False
    """Never for a candidate: asking again for its long answers alone would favour short ones."""
    typical_reply: int = 0
    longest_reply: int = 0

    def least(self, full: int) -> int:
        """The lowest limit that the replies so far support."""
        if not (self.may_lower and self.longest_reply):
            return full
        return min(full, max(_HEADROOM * self.longest_reply, int(_LEAST_SHARE * full)))

    def guess(self, full: int) -> int:
        """What `least` will probably be, once there are replies."""
        likely = _HEADROOM * _LONGEST_OVER_TYPICAL * self.typical_reply
        return min(full, max(likely, ceil(_FIRST_SHARE * full))) if self.may_lower else full

    def for_a_call(self, full: int, full_usd: float, usd_left: float) -> int:
        """A direct call can try a low limit before any reply, since asking again is quick."""
        share = _SHARE_OF_THE_CAP * usd_left / full_usd
        if not self.may_lower or share >= 1:
            return full
        least = self.least(full) if self.longest_reply else self.guess(full)
        return max(least, int(share * full))

    def note(self, completion: Completion, cost: Cost, limit: int, full: int) -> None:
        """Learn from a reply. One that was cut off below the full limit is to be asked again."""
        self.longest_reply = max(self.longest_reply, cost.output_tokens)
        cut_off = any(choice.cut_off for choice in completion.choices or ())
        if self.may_lower and cut_off and 0 < limit < full:
            self.longest_reply = max(self.longest_reply, _HEADROOM * limit)
            raise TryAgain("The reply needs more tokens than the cap left room for.", cost=cost)
