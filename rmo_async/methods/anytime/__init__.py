"""`rmo-anytime`: ranks by who beats whom, asking the oracle with the most evidence per dollar.

A model steers (`sharpness`, `order`, `neighbours`, `knockout`), and a bet proves (`bets`,
`claims`). docs/proofs/rmo-anytime.md has the argument.
"""

from rmo_async.methods.anytime.method import RmoAnytime

__all__ = ["RmoAnytime"]
