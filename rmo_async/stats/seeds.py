"""Hashes that stand in for random numbers, so that a run does not depend on timing."""

from hashlib import blake2b

_MASK = 2**64 - 1


def digest(value: object, size: int) -> bytes:
    """`size` bytes from a value whose `repr` is stable. Journals' keys depend on it."""
    return blake2b(ascii(value).encode(), digest_size=size).digest()


def hash_seed(*parts: object) -> int:
    """64 bits from values whose `repr` is stable."""
    return int.from_bytes(digest(parts, 8))


def nth_seed(seed: int, n: int) -> int:
    """The nth output of SplitMix64 (Steele, Lea and Flood, 2014), started at `seed`."""
    z = (seed + (n + 1) * 0x9E3779B97F4A7C15) & _MASK
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & _MASK
    return z ^ (z >> 31)


def nth_uniform(seed: int, n: int) -> float:
    """A number in [0, 1)."""
    return (nth_seed(seed, n) >> 11) * 2.0**-53
