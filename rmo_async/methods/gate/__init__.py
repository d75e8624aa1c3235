"""Decides whether a candidate beats a baseline on new prompts. See docs/proofs/gate.md."""

from rmo_async.methods.gate.method import Gate

__all__ = ["Gate"]
