"""What `rmo` exits with."""

from enum import IntEnum


class Exit(IntEnum):
    """1 is left to Python, which uses it for a crash. 2 is also argparse's code."""

    OK = 0
    BAD_INPUT = 2
    FAILED = 3
    WORSE = 10
    UNDECIDED = 11
    INCOMPLETE = 12
    WAITING = 75
    INTERRUPTED = 130
    PIPE_CLOSED = 141
