from benchmarks.view import Scripted
from rmo_async import Dataset, NoVerdict, Verdict, rank_sync
from rmo_async.check.method import Check
from rmo_async.data import Prompt
from rmo_async.protocol import Request

MODELS = ["good", "fair", "poor"]


def small_run(folder, **options):
    """`good` wins but on prompt 0. On 1 the first answer wins, and on 2 `poor` gets no verdict."""
    prompts = {
        str(n): Prompt(str(n), (f"Question {n}",), "math" if n % 2 else "prose", given_id=n)
        for n in range(10)
    }
    answers = {model: {id: (f"**{model}** on {id}",) for id in prompts} for model in MODELS}

    def decide(query):
        if query.case == "2" and "poor" in query[:2]:
            raise NoVerdict("too long to judge")
        won = (MODELS.index(query.left) < MODELS.index(query.right)) != (query.case == "0")
        reason = "ÉTRANGE" if query.case == "3" else f"A is {query.left}."
        return Verdict(float(won or query.case == "1"), reason=reason)

    judge = Scripted("judge", Dataset(prompts, answers), decide)
    pairs = [(i, j) for i in range(3) for j in range(3) if i != j]
    every_cell = Check([Request(0, *pair, case) for case in range(10) for pair in pairs])
    every_cell.name = "every cell"
    options.setdefault("method", every_cell)
    return rank_sync(MODELS, [judge], journal=folder / "journal.db", **options)
