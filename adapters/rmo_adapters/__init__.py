"""The built-in oracles. They use only what `rmo_async` offers to anyone."""

from typing import TYPE_CHECKING

from rmo_async.lazy import lazy_attributes

if TYPE_CHECKING:
    from rmo_adapters.bernoulli import Bernoulli
    from rmo_adapters.executor import ExecutorOracle
    from rmo_adapters.human.queue import HumanQueue
    from rmo_adapters.llm.candidate import LLMCandidate
    from rmo_adapters.llm.judge import LLMGrader, LLMJudge
    from rmo_adapters.replay import Replay
    from rmo_adapters.scorer import Scorer
    from rmo_adapters.simulated_judge import SimulatedJudge
else:
    __getattr__ = lazy_attributes(
        __name__,
        {
            "Bernoulli": "bernoulli",
            "ExecutorOracle": "executor",
            "HumanQueue": "human.queue",
            "LLMCandidate": "llm.candidate",
            "LLMGrader": "llm.judge",
            "LLMJudge": "llm.judge",
            "Replay": "replay",
            "Scorer": "scorer",
            "SimulatedJudge": "simulated_judge",
        },
    )

__all__ = [
    "Bernoulli",
    "ExecutorOracle",
    "HumanQueue",
    "LLMCandidate",
    "LLMGrader",
    "LLMJudge",
    "Replay",
    "Scorer",
    "SimulatedJudge",
]
