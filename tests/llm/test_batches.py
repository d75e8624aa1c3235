"""Judges and live candidates through the Batch API, in whole runs."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from zlib import crc32

import pytest

from benchmarks import batches as benchmark
from rmo_adapters import LLMCandidate
from rmo_adapters.llm import batches
from rmo_async import InputError
from rmo_async.data import Prompt
from tests.llm.batch_server import prompt_tokens
from tests.llm.batching import BATCH, CELLS, HALF_PRICE, assert_bought_once, run, server
from tests.llm.judging import QUICK, graded
from tests.llm.server import completion, error, longer_wins

__all__ = ["run", "server"]


def once(route, response):
    waiting = [response]
    return lambda asked: waiting.pop() if asked == route and waiting else None


async def test_a_verdict_costs_half_and_has_one_key_however_it_was_bought(run, server):
    server.reply = lambda call: completion("Line\u2028separators stay in a line.\n[[A]]")
    assert_bought_once(server, await run())
    assert len(server.batches) == 1
    assert (await run(batch=False)).spent.calls == 0
    direct = await run(graded(4), batch=False)
    assert direct.spent.usd == pytest.approx(direct.spent.calls * 2 * HALF_PRICE)
    assert (await run(graded(4))).spent.calls == 0


async def test_a_finished_leaderboard_buys_nothing_after_a_switch_to_direct_calls(run, server):
    server.reply = lambda call: completion("[[A]]" if crc32(call.prompt.encode()) % 2 else "[[B]]")
    data = graded(4, 40)
    assert (await run(data, method="win-rate")).spent.calls
    assert (await run(data, method="win-rate", batch=False)).spent.calls == 0


async def test_a_scheduled_job_stops_buying_a_broken_judges_replies(run, server):
    server.reply = lambda call: completion("Hmm.")
    with pytest.raises(InputError, match=r"mostly for failures.*No clear verdict"):
        for _ in range(20):
            await run(wait=False)
    assert server.count == 2 * CELLS
    server.reply = longer_wins
    while (mended := await run(wait=False, max_tokens=900)).stopped == "waiting":
        pass
    assert (mended.stopped, mended.health["judge"].verdicts) == ("done", CELLS)


async def test_a_batch_that_no_judge_will_collect_is_named(run):
    await run(wait=False)
    renamed = await run(name="other", model="gpt-4o-mini")
    assert any(f"'judge' still hold {CELLS} requests" in note for note in renamed.notes)


async def test_without_waiting_a_run_submits_and_a_later_one_collects(run, server):
    server.ending = lambda batch: (None, None)
    for _ in range(4):
        waiting = await run(wait=False)
        assert (waiting.stopped, len(server.batches)) == ("waiting", 1)
    server.ending = lambda batch: ("completed", None)
    assert_bought_once(server, await run(wait=False))


async def test_a_batch_is_found_among_many_others(run, server):
    def others_submit(route):
        if route == "POST batches":
            server.batches |= {f"other_{n}": {"id": f"other_{n}"} for n in range(250)}
            return error(504)
        return None

    server.after = others_submit
    assert_bought_once(server, await run())


async def test_an_expired_batch_keeps_its_results_and_the_rest_go_again(run, server):
    server.ending = lambda batch: ("expired", 10) if batch["size"] > 10 else ("completed", None)
    assert_bought_once(server, await run())
    assert [batch["size"] for batch in server.batches.values()] == [36, 26, 16, 6]


async def test_a_cancelled_batch_keeps_its_results_and_stops_the_run(run, server):
    server.ending = lambda batch: ("cancelled", 10)
    stopped = await run()
    assert (stopped.stopped, stopped.spent.failures) == ("oracle-failed", 0)
    assert "cancelled" in stopped.cause
    assert stopped.spent.usd == pytest.approx(10 * HALF_PRICE)
    server.ending = lambda batch: ("completed", None)
    assert_bought_once(server, await run())


async def test_credit_that_runs_out_in_a_batch_fails_no_cell(run, server):
    no_credit = error(429, code="insufficient_quota")
    server.reply = lambda call: longer_wins(call) if call.number <= 10 else no_credit
    stopped = await run()
    assert (stopped.stopped, stopped.spent.failures) == ("oracle-failed", 0)
    assert "no credit" in stopped.cause
    server.reply, server.count = longer_wins, 10
    assert_bought_once(server, await run())


async def test_a_batch_that_is_refused_stops_the_run_and_leaves_no_file(run, server):
    server.trouble = once("POST batches", error(400, code="billing_hard_limit_reached"))
    stopped = await run()
    assert ("no credit" in stopped.cause, stopped.spent.usd, server.files) == (True, 0, {})
    assert_bought_once(server, await run())


async def test_failed_lines_are_sorted_as_failed_calls_are(run, server):
    def reply(call):
        if "Question 0" in call.prompt:
            return error(400, code="content_filter")
        if "Question 1" in call.prompt:
            return error(500)
        return error(429) if call.number % 5 == 0 and call.number < CELLS else longer_wins(call)

    server.reply = reply
    ranking = await run()
    health = ranking.health["judge"]
    assert (ranking.stopped, health.verdicts, health.failures) == ("done", 24, 12)
    assert sum("Question 0" in call.prompt for call in server.calls) == 6


async def test_results_that_the_provider_has_deleted_stay_charged(run, server):
    def expire(route):
        if route == "GET batches id" and server.count == CELLS and len(server.batches) == 1:
            server.files.clear()

    server.after = expire
    stopped = await run()
    assert ("30 days" in stopped.cause, stopped.spent.calls_unknown) == (True, CELLS)


@pytest.mark.parametrize(("name", "limit"), [("MAX_REQUESTS", 10), ("MAX_BYTES", 12_000)])
async def test_a_round_is_split_to_fit_the_limits(run, server, monkeypatch, name, limit):
    monkeypatch.setattr(batches, name, limit)
    sizes = []
    server.after = lambda route: sizes.extend(
        file["bytes"] for file in server.files.values() if file["purpose"] == "batch"
    )
    assert_bought_once(server, await run())
    assert max(batch["size"] for batch in server.batches.values()) <= 12
    assert max(sizes) <= 12_000


async def test_a_tight_cap_lowers_the_limit_and_a_reply_cut_by_that_is_asked_again(run, server):
    def reply(call):
        needed = 700 if "Question 20" in call.prompt else 20
        usage = prompt_tokens(call.body), min(needed, call.limit)
        return longer_wins(call, usage=usage, finish="length" if needed > call.limit else "stop")

    server.reply = reply
    # At the full limit, this covers 22 of the 300 requests at a time.
    ranking = await run(graded(prompts=50), usd=0.5)
    assert (ranking.stopped, ranking.health["judge"].verdicts) == ("done", 300)
    assert ranking.spent.retries == 6
    assert len(server.batches) <= 4


async def test_the_cap_covers_what_is_outstanding(run, server):
    server.reply = lambda call: longer_wins(call, usage=(len(call.prompt), call.limit))
    ranking = await run(usd=0.3)
    billed = sum(len(call.prompt) * 1.25e-6 + call.limit * 5e-6 for call in server.calls)
    assert ranking.stopped == "budget"
    assert 0.2 < billed == pytest.approx(ranking.spent.usd)
    assert billed <= 0.3


async def test_live_answers_are_batched_turn_by_turn(run, server):
    live = LLMCandidate("live", base_url=server.url, retry=QUICK, **BATCH | {"model": "gpt-4.1"})
    prompts = {str(n): Prompt(str(n), (f"First {n}?", "Second?")) for n in range(30)}
    old = {"old": dict.fromkeys(prompts, ("a", "b"))}
    data = replace(graded(), prompts=prompts, answers=old, candidates={"live": live})
    ranking = await run(data)
    assert ranking.health["judge"].verdicts == 60
    assert [batch["size"] for batch in server.batches.values()] == [30, 30, 60]


async def test_a_server_with_no_batch_api_is_named_before_any_spending(run, server):
    server.trouble = lambda route: error(404)
    with pytest.raises(InputError, match=r"judge: .* has no Batch API"):
        await run()
    assert server.count == 0


async def test_azures_dated_api_has_batches_beside_its_deployments(run, server, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "secret")
    origin = server.url.removesuffix("/v1")
    await run(base_url=origin, api_version="2024-10-21", api_key_env="SOME_KEY")
    request = server.last_request
    assert (server.count, request.headers["api-key"]) == (CELLS, "secret")
    assert request.path_qs.startswith("/openai/files/")
    assert request.query["api-version"] == "2024-10-21"
    assert "Authorization" not in request.headers


def test_kills_submit_nothing_twice_and_lose_nothing():
    during, *faults = benchmark.kills(2)
    assert (during.total(), faults) == (2, [0] * 4)


def test_the_command_line_shows_both_prices_and_exits_while_batches_run(server, tmp_path):
    rows = [
        f"Question {n}?,{model},{model} {n}" for n in range(9) for model in ("short", "lengthy")
    ]
    (tmp_path / "answers.csv").write_text("\n".join(["prompt,model,response", *rows]))
    (tmp_path / "rmo.toml").write_text(
        '[budget]\nusd = 5\n[data]\nanswers = "answers.csv"\n'
        f'[[oracles]]\ntype = "llm"\nmodel = "gpt-4o"\nbase_url = "{server.url}"\nbatch = true\n'
    )

    def rmo(*words):
        command = [Path(sys.executable).with_name("rmo"), "run", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (quote,) = json.loads(rmo("--dry-run", "--json").stdout)["oracles"].values()
    assert quote["usd"] == quote["usd_in_batches"] == pytest.approx(quote["usd_direct"] / 2)
    waiting = rmo("--no-wait")
    assert waiting.returncode == 75, waiting.stderr
    assert next(iter(server.batches)) in waiting.stdout + waiting.stderr
