"""Duels: ways to decide one pair. They draw their verdicts through an `Arena`."""

from rmo_async.methods.duels.arena import Arena
from rmo_async.methods.duels.single_oracle import majority
from rmo_async.methods.duels.sources import Tally

__all__ = ["Arena", "Tally", "majority"]
