"""The default method: win rates on new prompts, and proofs on this table. See docs/win-rate.md."""

from rmo_async.methods.win_rate.method import WinRate

__all__ = ["WinRate"]
