import pytest

from rmo_async import Verdict, rank
from rmo_async.errors import JournalError
from tests.journal.test_file import files_limited_to
from tests.scheduler.parts import PAIR, Probe, draws


@pytest.mark.looptime
async def test_a_full_disk_loses_no_verdict_of_a_run_that_went_through_a_link(tmp_path):
    def oracle():
        return Probe(delay=lambda q: q.seed % 5, act=lambda _: Verdict(1, reason="because " * 50))

    first, journal, link = oracle(), tmp_path / "run.db", tmp_path / "latest.db"
    link.symlink_to(journal)
    with files_limited_to(300 * 1024), pytest.raises(JournalError, match="disk space"):
        await rank(PAIR, [first], method=draws(400), journal=link)
    again = await rank(PAIR, [oracle()], method=draws(400), journal=journal)
    assert (again.spent.reused, again.spent_in_journal.calls) == (len(first.answered), 400)
