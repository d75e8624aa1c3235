"""Rankings written out in full, and a parser that shows what a page holds."""

from dataclasses import replace
from html.parser import HTMLParser
from itertools import combinations

from rmo_async.budget import Spend, TotalSpend
from rmo_async.journal.records import PairTotal, RunRecord
from rmo_async.ranking import Health, Ranking
from rmo_async.report.evidence import Evidence, tallies
from rmo_async.report.grids import items_shown
from rmo_async.report.page import render
from rmo_async.results.findings import Board, Interval, Standing, StyleEffect

AWKWARD = [
    "<script>document.title='run'</script>",
    "$x$ and $\\bad{",
    "=1+1",
    "日本語モデル",
    "a|b *c* `d` &amp;",
    "![i](x.png) {{ 7*7 }}",
    '"><img src=x.png>',
]


def ranking_of(items, *, standings=True, calls=300, **changes):
    """Every pair is proven but for the last two items."""
    size = len(items)
    rates = {item: 0.8 - 0.6 * place / max(size - 1, 1) for place, item in enumerate(items)}
    proven = set(combinations(items, 2)) - {tuple(items[-2:])}
    ranges = {item: (place, place) for place, item in enumerate(items, 1)}
    ranges |= dict.fromkeys(items[-2:], (max(size - 1, 1), size))
    spent = TotalSpend.of({"judge": Spend(calls=calls, usd=calls / 100)})
    ranking = Ranking(
        order=list(items),
        proven=proven,
        rank_ranges=ranges,
        spent=spent,
        spent_in_journal=spent,
        stopped="done",
        health={"judge": Health(calls, 0, 0, None, None, {})},
        method="a-method",
        guarantee="All claims hold, except with chance 5%.",
    )
    if standings:
        ranking = replace(
            ranking,
            basis="win-rate",
            standings={
                item: Standing(
                    Interval(rate, rate - 0.05, rate + 0.05),
                    Interval(500 + 1000 * rate, 450 + 1000 * rate, 550 + 1000 * rate),
                )
                for item, rate in rates.items()
            },
            head_to_head={
                a: {b: 0.5 + (rates[a] - rates[b]) / 2 for b in items[:70] if b != a}
                for a in items[:70]
            },
        )
    return replace(ranking, **changes)


def on_new_prompts(items, *, apart=1, **changes):
    """Every pair is proven, but only those more than `apart` places apart are separated."""
    ranking, size = ranking_of(items), len(items)
    places = range(size)
    standings = {
        item: replace(one, new_prompts=Interval(rate, rate - 0.12, rate + 0.12))
        for item, one in ranking.standings.items()
        for rate in [one.win_rate.value]
    }
    changes = {
        "leads_with": "separated",
        "prompts": 80,
        "standings": standings,
        "separated": {(items[i], items[j]) for i, j in combinations(places, 2) if j - i > apart},
        "separated_ranks": {
            items[i]: (max(i - apart, 0) + 1, min(i + apart + 1, size)) for i in places
        },
        **changes,
    }
    return replace(ranking, **changes)


def with_chances(ranking, chances):
    standings = zip(ranking.standings.items(), chances, strict=True)
    return replace(ranking, standings={k: replace(v, top_chance=c) for (k, v), c in standings})


def with_style(ranking, controlled_order, **changes):
    controlled = ranking_of(controlled_order).standings
    style = StyleEffect(ranking.standings, controlled, {"length": Interval(61, 48, 74)})
    return replace(ranking, style=style, **changes)


def board_of(kind, items, *, apart=0, prompts=80):
    ranking = on_new_prompts(items, apart=apart)
    separated = sorted(ranking.separated)
    return Board(
        kind=kind, order=items, standings=ranking.standings, separated=separated, prompts=prompts
    )


def with_win_rates(ranking, **rates):
    moved = {
        item: replace(ranking.standings[item], win_rate=interval, new_prompts=interval)
        for item, rate in rates.items()
        for interval in [Interval(rate, rate - 0.1, rate + 0.1)]
    }
    return replace(ranking, standings=ranking.standings | moved)


def record_of(result, checkpoints=(), **settings):
    settings = {"seed": 7, "oracles": {}, **settings}
    return RunRecord(1, "2027-01-02T03:04:05+00:00", settings, result, list(checkpoints))


def report(ranking, votes=(), checkpoints=(), texts=None, **settings):
    run = record_of(ranking, checkpoints, **settings)
    return render(run, evidence_of(items_shown(ranking), votes, texts))


def evidence_of(items, votes, texts=None):
    votes = [vote for vote in votes if vote.score is not None]
    totals = [PairTotal(*x[:3], True, 1, x.draws, x.draws * x.score, 0) for x in votes]
    return Evidence(tallies(totals, items), votes, texts or {})


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.pieces = [], []
        self.feed(html)
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.pieces.append(data)

    def count(self, tag):
        return sum(name == tag for name, _ in self.tags)


def section(html, name):
    return Page(html.partition(f'<section id="{name}"')[2].partition("</section>")[0])
