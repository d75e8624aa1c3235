"""A ranking's boards, one for each criterion, judge and task, in words and tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from rmo_async.ranking import Ranking
from rmo_async.report import table
from rmo_async.report.claims import ESTIMATE, claim_kind
from rmo_async.report.document import Block, Footnote, Linked, Subheading, Table, Target
from rmo_async.report.wording import NAME_LENGTH, Names
from rmo_async.results.findings import Board
from rmo_async.results.ranks import rank_ranges
from rmo_async.text import counted, listed, ordinal, shortened

KINDS = {"criterion": "criteria", "judge": "judges", "task": "tasks"}
_FEW_PROMPTS = 10
_MOST_UNEVEN = 3
_MOST_SUMMARIES = 20


@dataclass(frozen=True)
class NamedBoard:
    name: str
    board: Board
    whole: Ranking

    @cached_property
    def win_rates(self) -> Mapping[str, float]:
        """Best first. A board has them even if its method gave it no standings."""
        rates = {item: self.board.standings[item].win_rate.value for item in self.board.order}
        return rates or self.whole.tasks.get(self.name, {})

    @property
    def target(self) -> Target:
        # A board's name has its kind before it only if another board has taken the plain name.
        kind = self.board.kind
        plain = self.name.removeprefix(f"{kind} ")
        other = self.whole.boards.get(plain)
        return Target(**{kind: plain if other and other.kind != kind else self.name})

    @cached_property
    def ranking(self) -> Ranking:
        """The board as a leaderboard of its own, so that the same code can show it."""
        board, whole = self.board, self.whole
        anchored = any(standing.against_baseline for standing in board.standings.values())
        return Ranking(
            order=board.order,
            proven=set(),
            rank_ranges=rank_ranges(board.order, ()),
            separated=set(board.separated),
            separated_ranks=rank_ranges(board.order, board.separated),
            leads_with="separated",
            standings=board.standings,
            prompts=board.prompts,
            baseline=whole.baseline if anchored else None,
            delta=whole.delta,
        )

    @property
    def title(self) -> str:
        prompts = f" ({counted(self.board.prompts, 'prompt')})" if self.board.prompts else ""
        return f"{shortened(self.name, NAME_LENGTH)}{prompts}: {self.finding}"

    @cached_property
    def finding(self) -> str:
        """Who is best here, in a few words."""
        if len(self.board.order) < 2:
            return "no verdicts"
        (leader, *others), names = self.board.order, Names(self.ranking)
        if claim_kind(self.ranking) is ESTIMATE:
            return f"{names[leader]} comes first, by estimate"
        rivals = [item for item in others if (leader, item) not in self.ranking.separated]
        if not rivals:
            return f"{names[leader]} is best"
        if not self.board.separated and 0 < (self.board.prompts or 0) < _FEW_PROMPTS:
            return "too few prompts to tell"
        if len(rivals) == len(others) > 2:
            return "any of them could be best"
        return f"{names.listed([leader, *rivals], 'or')} could be best"


def boards_of(ranking: Ranking, kind: str) -> list[NamedBoard]:
    boards = ranking.boards.items()
    return [NamedBoard(name, board, ranking) for name, board in boards if board.kind == kind]


def board_document(board: NamedBoard, most_rows: int) -> list[Block]:
    title = Subheading(board.title)
    if len(board.board.order) < 2:
        return [title]
    return [title, table.leaderboard(board.ranking, table.rows(board.ranking, most_rows))]


def boards_document(ranking: Ranking, most_rows: int) -> list[Block]:
    """Each criterion's whole board, and a line for each judge's and task's."""
    if not have_standings(ranking):
        return []
    blocks = [x for one in boards_of(ranking, "criterion") for x in board_document(one, most_rows)]
    for kind in ("judge", "task"):
        boards = boards_of(ranking, kind)
        rows = [
            [Linked(one.name, one.target), _count(one.board.prompts), one.finding]
            for one in boards[:_MOST_SUMMARIES]
        ]
        if more := boards[_MOST_SUMMARIES:]:
            rows.append([f"and {len(more):,} more", "", ""])
        if rows:
            blocks.append(
                Table(
                    [kind.capitalize(), "Prompts", "Result"], rows, (0, 2)
                ).without_empty_columns()
            )
    see = "To see one in full, run: rmo report --board NAME"
    return [*blocks, Footnote(f"{scope(ranking)} {see}")]


def _count(prompts: int | None) -> str:
    return f"{prompts:,}" if prompts else ""


def have_standings(ranking: Ranking) -> bool:
    """A user's method, or an old journal, may give its boards nothing but win rates."""
    return any(board.standings for board in ranking.boards.values())


def scope(ranking: Ranking) -> str:
    kinds = [kind for kind in KINDS if boards_of(ranking, kind)]
    words = f"Each {listed(kinds)} has a leaderboard of its own, called a board."
    if claim_kind(ranking) is ESTIMATE:
        return f"{words} Its figures are estimates."
    words += " Each is a separate test, so among many, one may be wrong by chance."
    plain = " Boards show plain win rates, with the effect of length and Markdown left in."
    return words + plain if ranking.style_control else words


def uneven(ranking: Ranking, kind: str) -> list[str]:
    """Sentences on the items whose overall place hides a far better and a far worse one."""
    boards = [one for one in boards_of(ranking, kind) if one.board.separated]
    found = sorted(_uneven(ranking, boards), key=lambda one: -one[0])
    return [sentence for _, sentence in found[:_MOST_UNEVEN]]


def _uneven(ranking: Ranking, boards: Sequence[NamedBoard]) -> Iterator[tuple[float, str]]:
    # From 0 for the first place to 1 for the last.
    depths = [
        {item: place / (len(one.board.order) - 1) for place, item in enumerate(one.board.order)}
        for one in boards
    ]
    for overall, item in enumerate(ranking.order, 1):
        own = sorted((depth[item], n) for n, depth in enumerate(depths) if item in depth)
        if not own or (spread := own[-1][0] - own[0][0]) < 0.5:
            continue
        best, worst = boards[own[0][1]], boards[own[-1][1]]
        # Places on small boards are noisy, so some pair must be told apart both ways round.
        if any(
            (item, other) in best.ranking.separated and (other, item) in worst.ranking.separated
            for other in best.board.order
        ):
            places = f"{_place(item, best)} but {_place(item, worst)}"
            name = shortened(item, NAME_LENGTH)
            yield spread, f"{name} is {places}. It is {ordinal(overall)} overall."


def _place(item: str, board: NamedBoard) -> str:
    order = board.board.order
    place = {order[0]: "first", order[-1]: "last"}.get(item) or ordinal(order.index(item) + 1)
    word = "with judge" if board.board.kind == "judge" else "on"
    return f"{place} {word} {shortened(board.name, NAME_LENGTH)}"
