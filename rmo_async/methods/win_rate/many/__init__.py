"""`win-rate` for texts on one prompt, and for very many items. It estimates, and proves nothing.

One prompt gives no sample of prompts to generalise from, so the only uncertainty is the judges'
noise and the pairs that were not judged. The loop in `run` has four steps:

1. Fit a Thurstone model to the verdicts so far (`strengths`).
2. Turn it into win rates: the verdicts seen, plus predictions for all the rest (`win_rates`).
3. Stop if judging the rest would hardly change the answer.
4. Otherwise ask about the pairs or groups that would tell the most (`choice`).

An oracle that grades each text alone needs none of that (`graded`). Time and memory follow the
items and the calls, never the pairs. See docs/many-items.md.
"""

from rmo_async.methods.win_rate.many.cells import on_one_prompt
from rmo_async.methods.win_rate.many.run import ManyItems, likely_calls

__all__ = ["ManyItems", "likely_calls", "on_one_prompt"]
