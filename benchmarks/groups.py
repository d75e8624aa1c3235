"""What groups, grades and criteria together save. Every judge here is simulated.

python -m benchmarks.groups costs [--seeds N]
python -m benchmarks.groups criteria [--seeds N]
"""

import argparse
import csv
import gzip
import json
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from statistics import fmean

import numpy as np
from scipy.optimize import least_squares

from benchmarks.shared_data import SHARED_DATA
from benchmarks.win_rate.populations import recorded
from rmo_adapters import LLMJudge, SimulatedJudge
from rmo_adapters.simulated_judge import GUMBEL_DEVIATION
from rmo_async import Dataset, Instance, Ordering, Query, load_dataset, rank_sync, simulate
from rmo_async.plugins import hash_seed
from tests.llm.judging import answers_in, criteria_in
from tests.llm.server import JudgeServer, completion

USD_IN, USD_OUT = 2.5e-6, 10e-6
CHARACTERS_PER_TOKEN = 4
POPULATION = 4_000
NOISES = (1, 1.5, 2, 3, 4.5)
"""Multiples of the noise that was fitted to the judge of pairs."""
PRD = SHARED_DATA / "native" / "prd"


@dataclass(frozen=True)
class World:
    """An answer's quality is its model's mean, plus a standard normal draw."""

    means: np.ndarray
    noise: float
    lean: float
    """What the first place gains over the last. The places between are evenly spaced."""
    resolution: float
    answer_tokens: np.ndarray
    prompts: int = 80

    def qualities(self, prompts, seed):
        return self.means + np.random.default_rng(seed).normal(size=(prompts, len(self.means)))

    def place_bias(self, size):
        return np.linspace(self.lean, 0, size) if size > 1 else np.zeros(1)

    def seen(self, qualities, random):
        noise = random.gumbel(size=qualities.shape) * self.noise / GUMBEL_DEVIATION
        return np.round((qualities + noise) / self.resolution)

    def table(self, qualities, seed):
        """[prompt, left, right]: one verdict on each pair in each order."""
        random = np.random.default_rng(seed)
        left, right = np.broadcast_arrays(qualities[:, :, None] + self.lean, qualities[:, None, :])
        scores = (1 + np.sign(self.seen(left, random) - self.seen(right, random))) / 2
        return np.where(np.eye(len(self.means), dtype=bool), np.nan, scores)

    def expected(self, qualities, size):
        """[prompt, item, other]: the mean score, over the judge's noise and over the places."""
        random, draws, gaps = np.random.default_rng(0), 20_000, np.linspace(-12, 12, 97)
        places = self.place_bias(size)[random.permuted(np.tile(range(size), (draws, 1)), axis=1)]
        level = random.normal(size=(draws, 1))
        ours = self.seen(level + places[:, :1] + gaps, random)
        theirs = self.seen(level + places[:, -1:] + 0 * gaps, random)
        curve = (1 + np.sign(ours - theirs).mean(axis=0)) / 2
        curve = (curve + 1 - curve[::-1]) / 2
        return np.interp(qualities[:, :, None] - qualities[:, None, :], gaps, curve)


def against_the_field(expected):
    return (expected.sum(axis=2) - 0.5) / (expected.shape[2] - 1)


def win_rates(table):
    both = np.concatenate((table, 1 - table.swapaxes(1, 2)))
    counts = (~np.isnan(both)).sum(axis=0)
    return (np.nansum(both, axis=0) / np.maximum(counts, 1)).sum(axis=1) / (len(counts) - 1)


def moments(table):
    """Win rates, the first place's score, the share of ties, and how often the orders agree."""
    cells, swapped = table[~np.isnan(table)], table + table.swapaxes(1, 2)
    steady = np.mean(swapped[~np.isnan(swapped)] == 1)
    return np.array([*win_rates(table), cells.mean(), np.mean(cells == 0.5), steady])


def fitted_to_pairs(name, answer_tokens, prompts):
    real = recorded(name).scores[:, 0]
    size = real.shape[1]

    def world(x):
        means, (noise, lean, resolution) = x[:size], x[size:]
        return World(means, noise, lean, resolution, answer_tokens * np.ones(size), prompts)

    def misfit(x):
        table = world(x).table(world(x).qualities(POPULATION, 0), 1)
        return [*(moments(table) - moments(real)), x[:size].mean() - 5]

    # The means lie around 5, so that steps in proportion to them are large enough to move verdicts.
    start = [*(5 + 4 * (win_rates(real) - 0.5)), 0.5, 0.3, 0.5]
    fit = least_squares(misfit, start, diff_step=[0.02] * size + [0.1] * 3, max_nfev=15)
    print(f"{name}: fitted to within {100 * np.abs(fit.fun[:-1]).max():.1f} points")
    return world(fit.x)


def fitted_to_alpaca_eval(judge: World):
    """That table has one order and one baseline, so the judge's habits are another table's."""
    scores, characters = defaultdict(list), defaultdict(list)
    with gzip.open(SHARED_DATA / "alpaca_eval" / "scores.csv.gz", "rt") as file:
        for row in csv.DictReader(file):
            scores[row["model"]].append(float(row["score"]))
            characters[row["model"]].append(float(row["characters"]))
    models = sorted(set(scores) - {"gpt4_1106_preview"})[:25]
    gaps = np.linspace(-6, 6, 25)
    grid = replace(judge, means=np.array([0, *gaps]))
    curve = grid.expected(grid.qualities(POPULATION, 0), 2)[:, 1:, 0].mean(axis=0)
    means = np.interp([fmean(scores[model]) for model in models], curve, gaps)
    tokens = np.array([fmean(characters[model]) for model in models]) / CHARACTERS_PER_TOKEN
    return replace(judge, means=means, answer_tokens=tokens, prompts=100)


def mean_tokens(pattern):
    lines = (line for path in PRD.glob(pattern) for line in path.read_text().splitlines())
    return fmean(len(json.loads(line)["text"]) for line in lines) / CHARACTERS_PER_TOKEN


def worlds():
    answer_tokens = mean_tokens("generations/*.jsonl")
    seven = fitted_to_pairs("qlora_oasst", answer_tokens, 150)
    return {
        "vicuna80_prd": fitted_to_pairs("vicuna80_prd/gpt4", answer_tokens, 80),
        "qlora_oasst": seven,
        "alpaca_eval": fitted_to_alpaca_eval(seven),
    }


@cache
def usd_besides_answers(size, most):
    """The default template, a real question, and reasons in proportion to the answers shown."""
    data = Dataset.from_texts({str(place): "" for place in range(8)}, "?")
    judge = LLMJudge("j", data, model="j", base_url="http://127.0.0.1:9", answers_per_call=most)
    query = Query("0", "1", "1", shown=tuple(data.models[:size]) if size > 2 else ())
    ((_, frame),) = judge.messages("0", "1") if most == 1 else judge.messages(query)
    read = len(frame) / CHARACTERS_PER_TOKEN + mean_tokens("prompts/*.jsonl")
    return read * USD_IN + mean_tokens("ratings-gpt4/*.jsonl") * size / 2 * USD_OUT


def usd_of_call(world, items, most):
    return usd_besides_answers(len(items), most) + world.answer_tokens[items].sum() * USD_IN


class BilledJudge(SimulatedJudge):
    def __init__(self, world, qualities, size, seed):
        items = [str(item) for item in range(len(world.means))]
        habits = {"noise": world.noise, "resolution": world.resolution}
        habits |= {"answers_per_call": size, "place_bias": world.place_bias(size)}
        super().__init__(f"judge {seed}", items, qualities.T, **habits)
        self.world, self.bill = world, {}

    async def compare(self, query):
        items = list(map(int, query.items))
        self.bill[query.case, *items] = usd_of_call(self.world, items, self.answers_per_call)
        return Ordering(await super().compare(query))


@dataclass(frozen=True)
class Figures:
    usd: float
    reads: float
    error: float
    """Root mean square, on new prompts, in points of the win rates that pairs would give."""

    def usd_for(self, error):
        """With as many prompts as that takes. Variance falls in proportion to them."""
        return self.usd * (self.error / error) ** 2


def on_one_scale(variance, truth, standard):
    """A noisier judge pulls win rates towards a half, which must not pass for a smaller error."""
    return 100 * np.sqrt(variance) / np.polyfit(standard, truth, 1)[0]


def squared(errors):
    return np.mean((errors - errors.mean(axis=-1, keepdims=True)) ** 2)


def by_the_default_method(world, size, standard, seeds):
    population = world.qualities(POPULATION, 0)
    by_prompt = against_the_field(world.expected(population, size))
    truth, excess, usd, reads = by_prompt.mean(axis=0), [], [], []
    for seed in range(seeds):
        rows = np.random.default_rng([seed, 1]).integers(POPULATION, size=world.prompts)
        judge = BilledJudge(world, population[rows], size, seed)
        instance = Instance(judge.items, [judge], win_rates=dict.fromkeys(judge.items, 0))
        standings = simulate("win-rate", instance, seeds=[seed]).trials[0].ranking.standings
        estimate = np.array([standings[item].win_rate.value for item in judge.items])
        # The luck of the prompts is left out here, and its known variance is added below.
        excess.append(squared(estimate - by_prompt[rows].mean(axis=0)))
        usd.append(sum(judge.bill.values()))
        reads.append(sum(len(call) - 1 for call in judge.bill) / judge.qualities.size)
    variance = squared(by_prompt - truth) / world.prompts + fmean(excess)
    return Figures(fmean(usd), fmean(reads), on_one_scale(variance, truth, standard))


def from_fixed_design(world, by_prompt, usd_a_prompt, reads, standard):
    truth = by_prompt.mean(axis=0)
    error = on_one_scale(squared(by_prompt - truth) / world.prompts, truth, standard)
    return Figures(usd_a_prompt * world.prompts, reads, error)


def graded_alone(world, standard):
    grades = world.seen(world.qualities(POPULATION, 0), np.random.default_rng(1))
    by_prompt = against_the_field((1 + np.sign(grades[:, :, None] - grades[:, None, :])) / 2)
    usd = sum(usd_of_call(world, [item], 1) for item in range(len(world.means)))
    return from_fixed_design(world, by_prompt, usd, 1, standard)


def one_baseline(world, standard, baselines):
    """With hindsight: whichever of `baselines` does best, in one order or in both."""
    table, size = world.table(world.qualities(POPULATION, 0), 1), len(world.means)
    ahead, behind = np.nan_to_num(table, nan=0.5), np.nan_to_num(1 - table, nan=0.5).swapaxes(1, 2)
    designs = {1: np.where(np.random.default_rng(2).random(table.shape) < 0.5, ahead, behind)}
    designs[2] = (ahead + behind) / 2
    found = []
    for baseline in baselines:
        usd = sum(usd_of_call(world, [x, baseline], 2) for x in range(size) if x != baseline)
        for orders, scores in designs.items():
            reads = 2 * orders * (size - 1) / size
            by_prompt = scores[:, :, baseline]
            found.append(from_fixed_design(world, by_prompt, usd * orders, reads, standard))
    return min(found, key=lambda one: one.usd_for(1))


def break_even(costs, rival):
    """The multiple of the noise at which the cost of equal error reaches the rival's."""
    if costs[-1] < rival or costs[0] > rival:
        return f"over {NOISES[-1]}" if costs[-1] < rival else "no saving"
    return f"{np.interp(np.log(rival), np.maximum.accumulate(np.log(costs)), NOISES):.1f}"


def costs(seeds):
    print("| World | Judged | Reads | Dollars | Error | For the pairs' error | Of pairs | Of one "
          "baseline | Noise at which it equals pairs | One baseline |")  # fmt: skip
    for name, world in worlds().items():
        size = len(world.means)
        runs = max(2, seeds * 5 // size)
        standard = against_the_field(world.expected(world.qualities(POPULATION, 0), 2)).mean(axis=0)
        pairs = by_the_default_method(world, 2, standard, runs)
        baseline = one_baseline(world, standard, range(size))
        noisier = [replace(world, noise=world.noise * times) for times in NOISES]
        sweeps = {
            "pairs": [pairs],
            "against the best baseline": [baseline],
            "against the leader": [one_baseline(world, standard, [standard.argmax()])],
            f"groups of {min(size, 8)}": [
                by_the_default_method(one, min(size, 8), standard, runs // (2 if at else 1))
                for at, one in enumerate(noisier)
            ],
            "graded alone": [graded_alone(one, standard) for one in noisier],
        }
        rivals = pairs.usd, baseline.usd_for(pairs.error)
        print(f"{name}: noise {world.noise:.2f}, lean {world.lean:.2f}, {runs} runs")
        for way, (first, *rest) in sweeps.items():
            equal = [one.usd_for(pairs.error) for one in (first, *rest)]
            cells = [f"{size} x {world.prompts}", way, f"{first.reads:.1f}", f"${first.usd:.2f}"]
            cells += [f"{first.error:.2f}", f"${equal[0]:.2f}"]
            cells += [f"{equal[0] / rival:.2f}" for rival in rivals]
            cells += [break_even(equal, rival) if rest else "" for rival in rivals]
            print(f"| {' | '.join(cells)} |", flush=True)


def criteria(seeds):
    """Real texts through the real judge and a loopback server, which makes up their qualities."""
    data = load_dataset(prompts=PRD / "prompts/vicuna_questions.jsonl", answers=PRD / "generations")
    models = {text: at for at, own in enumerate(data.answers.values()) for (text,) in own.values()}
    names = ["correctness", "helpfulness", "conciseness"]

    def seen(call, criterion, text, seed):
        """The criteria are unrelated, so no call can serve one better by serving another."""
        mean = np.random.default_rng(hash_seed(seed, criterion)).normal(0, 0.7, 5)[models[text]]
        own = np.random.default_rng(hash_seed(seed, criterion, text)).normal()
        noise = np.random.default_rng(hash_seed(seed, criterion, text, call.prompt)).normal(0, 0.5)
        return round((mean + own + noise) / 0.4)

    def reply(call):
        asked, seed = criteria_in(call), call.body["seed"]
        lines = []
        for criterion in asked or [call.body["model"]]:
            merits = {x: seen(call, criterion, text, seed) for x, text in answers_in(call).items()}
            tiers = groupby(sorted(merits, key=merits.get, reverse=True), merits.get)
            order = " > ".join(" = ".join(tier) for _, tier in tiers)
            lines.append(f"{criterion}: " * bool(asked) + f"[[{order}]]")
        return completion("\n".join(lines), usage=(len(call.prompt) // CHARACTERS_PER_TOKEN, 10))

    def run(server, size, seed, criteria):
        """Input tokens, and each criterion's mean width of an interval."""
        options = {"base_url": server.url, "answers_per_call": size, "parameters": {"seed": seed}}
        options |= {"model": criteria[0], "criteria_together": criteria}
        ranking = rank_sync(
            data.models, [LLMJudge(x, data, **options) for x in criteria], seed=seed
        )
        boards = [ranking.boards[name] for name in criteria] if criteria[1:] else [ranking]
        rates = [
            [x.new_prompts or x.win_rate for x in board.standings.values()] for board in boards
        ]
        return ranking.spent.input_tokens, [fmean(x.high - x.low for x in own) for own in rates]

    print("| Answers in a call | Tokens for one | For three together | Ratio | Widths, in ratio |")
    with JudgeServer(reply, keep_calls=False) as server:
        for size in (2, 5):
            alone = [[run(server, size, seed, [name]) for name in names] for seed in range(seeds)]
            together = [run(server, size, seed, names) for seed in range(seeds)]
            one = fmean(tokens for runs in alone for tokens, _ in runs)
            three = fmean(tokens for tokens, _ in together)
            widths = np.mean([widths for _, widths in together], axis=0)
            widths /= np.mean([[width for _, (width,) in runs] for runs in alone], axis=0)
            shown = ", ".join(f"{ratio:.2f}" for ratio in widths)
            each = [
                x / fmean(y for y, _ in runs) for (x, _), runs in zip(together, alone, strict=True)
            ]
            print(f"Each seed's ratio: {', '.join(f'{ratio:.2f}' for ratio in each)}")
            print(
                f"| {size} | {one:,.0f} | {three:,.0f} | {three / one:.2f} | {shown} |", flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["costs", "criteria"])
    parser.add_argument("--seeds", type=int)
    args = parser.parse_args()
    costs(args.seeds or 10) if args.what == "costs" else criteria(args.seeds or 6)
