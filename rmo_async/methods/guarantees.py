"""What `proven` means under the methods that rank by who beats whom."""


def chained_wins(delta: float) -> str:
    return (
        f"Except with chance {delta:g}, in every proven pair the first item beats the second "
        "head to head. This assumes that one ranking fits every oracle: no two prefer opposite "
        "sides of a pair, and their preferences form no cycle."
    )


def direct_wins(delta: float) -> str:
    """For finite oracles."""
    return (
        f"Except with chance {delta:g}, in every proven pair some oracle prefers the first item "
        "to the second, over these prompts or recorded votes. Other oracles, and new prompts, may "
        "disagree. Real verdicts form cycles, so only pairs that met are proven; chains of wins "
        "decide the order, and prove nothing."
    )
