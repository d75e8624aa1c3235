"""Rank four models' answers with an LLM judge, as rmo.toml beside this file does.

python examples/llm_leaderboard/leaderboard.py my-judge http://127.0.0.1:8080/v1
"""

import argparse
from pathlib import Path

from rmo_adapters import LLMJudge
from rmo_async import Budget, load_dataset, rank_sync


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("base_url")
    parser.add_argument("--journal", default="leaderboard.db")
    arguments = parser.parse_args()

    data = load_dataset(answers=Path(__file__).with_name("answers.csv"))
    judges = [
        LLMJudge(
            task,
            data,
            tasks=[task],
            criterion="correctness",
            model=arguments.model,
            base_url=arguments.base_url,
        )
        for task in ("geography", "nature")
    ]
    ranking = rank_sync(data.models, judges, budget=Budget(calls=300), journal=arguments.journal)
    for model in ranking.order:
        best, worst = ranking.separated_ranks[model]
        print(f"{model}: rank {best} to {worst}")
    print(f"{ranking.spent.calls} calls, stopped: {ranking.stopped}")


if __name__ == "__main__":
    main()
