"""Images in requests: how they are sent, what they may cost, and models that take none."""

import base64
import hashlib
import math
import tracemalloc
from functools import partial

import pytest

from benchmarks.judge_throughput import every_cell
from rmo_adapters import LLMCandidate
from rmo_adapters.llm import batches
from rmo_adapters.llm.image_tokens import image_tokens
from rmo_async import Budget, Dataset, InputError, OracleDead, rank
from rmo_async.data import Image, Prompt, joined
from tests.llm.batch_server import BatchServer
from tests.llm.judging import QUICK, ask, judge_at
from tests.llm.server import error, longer_wins


def picture(number=0, width=1024, height=1024, size=100):
    """Nothing here decodes it, so any bytes will do."""
    read = partial(bytes.ljust, b"picture %d" % number, size)
    return Image(hashlib.sha256(read()).hexdigest(), "image/png", width, height, size, read)


def illustrated(images, models=("zeta-model", "omega-model")):
    prompts = {
        str(n): Prompt(str(n), (joined(["What is this?", image], "\n"),))
        for n, image in enumerate(images, 1)
    }
    answers = {model: dict.fromkeys(prompts, (f"A {model}.",)) for model in models}
    return Dataset(prompts, answers)


@pytest.fixture
def server():
    with BatchServer() as running:
        yield running


@pytest.fixture
def run(server, tmp_path):
    async def run(data, usd=100, **options):
        judge = judge_at(server, data, **{"model": "gpt-4o", "poll_seconds": 0.001, **options})
        budget, journal = Budget(usd=usd), tmp_path / "journal.db"
        return await rank(data.models, [judge], method=every_cell, budget=budget, journal=journal)

    return run


@pytest.mark.parametrize(
    ("model", "width", "height", "tokens"),
    [
        ("gpt-4o", 1024, 1024, 765),
        ("gpt-4o", 2048, 4096, 1105),
        ("gpt-4o-mini", 1024, 1024, 2833 + 4 * 5667),
        ("gpt-4.1-nano", 1024, 1024, math.ceil(1024 * 2.46)),
        ("gpt-5.6-sol", 1024, 1024, math.ceil(1024 * 1.2)),
        ("gpt-5.6-sol", 8000, 8000, 36_000),
        ("claude-opus-4-7", 1920, 1080, 2691),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", 1000, 1000, 1334),
        ("claude-opus-4-7", 3840, 2160, 4784),
        ("gemini-2.5-flash", 384, 384, 258),
        ("gemini-2.5-flash", 960, 540, 6 * 258),
        ("gemini-3-flash-preview", 4000, 3000, 1120),
    ],
)
def test_each_makers_rule_gives_the_tokens(model, width, height, tokens):
    image = picture(0, width, height)
    typical, most = image_tokens(model, image)
    assert typical == pytest.approx(tokens, rel=0.03)
    assert tokens <= most <= 10 * tokens
    assert tokens <= image_tokens("an-alias-of-it", image).most


@pytest.mark.parametrize("batch", [False, True])
async def test_the_cap_holds_when_images_are_most_of_the_bill(run, server, batch):
    tokens = 2833 + 8 * 5667
    server.reply = lambda call: longer_wins(call, usage=(tokens + len(call.prompt) // 4, 50))
    data = illustrated([picture(n, 2048, 768) for n in range(30)])
    ranking = await run(data, usd=0.1, model="gpt-4o-mini", batch=batch)
    assert ranking.stopped == "budget"
    assert 0.07 < server.count * tokens * 0.15e-6 / (1 + batch) <= ranking.spent.usd <= 0.1
    assert {call.images[0][:8] for call in server.calls} == {b"picture "}


def test_the_typical_price_counts_them(server):
    small, large = (
        judge_at(server, illustrated([picture(0, side, side)]), model="gpt-4o").price
        for side in (512, 1024)
    )
    assert large - small == pytest.approx(3 * 170 * 2.5e-6)


async def test_a_live_candidate_is_sent_the_prompts_images(run, server):
    data = illustrated([picture(7)], ["old"])
    live = LLMCandidate("live", model="gpt-4.1", base_url=server.url, retry=QUICK)
    server.reply = lambda call: "A cat." if call.body["model"] == "gpt-4.1" else longer_wins(call)
    await run(Dataset(data.prompts, data.answers, {"live": live}))
    url = f"data:image/png;base64,{base64.b64encode(picture(7).read()).decode()}"
    assert server.calls[0].body["messages"][0]["content"] == [
        {"type": "text", "text": "What is this?\n"},
        {"type": "image_url", "image_url": {"url": url}},
    ]
    assert [call.images for call in server.calls[1:]] == [[picture(7).read()]] * 2


async def test_batches_are_split_by_the_images_bytes_and_hold_few_in_memory(
    run, server, monkeypatch
):
    monkeypatch.setattr(batches, "MAX_BYTES", most := 3_000_000)
    sizes, server._keep_calls = [], False
    server.after = lambda route: sizes.extend(file["bytes"] for file in server.files.values())
    data = illustrated([picture(n, size=100_000) for n in range(50)])
    await run(illustrated([picture(-1)]), batch=True)  # So that no module is loaded below.
    tracemalloc.start()
    ranking = await run(data, batch=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ranking.health["judge"].verdicts == 100
    assert 0.9 * most < max(sizes) <= most
    assert peak < most


NO_IMAGES = {
    "OpenAI": (400, "Invalid content type. image_url is only supported by certain models."),
    "OpenRouter": (404, "No endpoints found that support image input"),
    "Ollama": (400, "this model does not support image input"),
    "vLLM": (400, "some-judge is not a multimodal model"),
    "llama.cpp": (500, "image input is not supported - hint: you may need to provide the mmproj"),
}


@pytest.mark.parametrize(
    ("refusal", "batch"),
    [
        *((refusal, False) for refusal in NO_IMAGES.values()),
        (NO_IMAGES["OpenAI"], True),
        ((400, "messages[0].content must be a string"), False),
    ],
)
async def test_a_model_that_takes_no_images_stops_the_run(run, server, refusal, batch):
    server.reply = lambda call: error(*refusal) if call.images else "OK"
    ranking = await run(illustrated(map(picture, range(20))), batch=batch, concurrency=1)
    assert (ranking.stopped, ranking.spent.failures) == ("oracle-failed", 0)
    assert "has images, and this model takes none" in ranking.cause
    assert ranking.spent.usd < 0.001 and server.count <= (40 if batch else 3)


async def test_one_image_that_the_server_cannot_read_fails_only_its_cells(run, server):
    unreadable = partial(error, 400, "You uploaded an unsupported image.")
    server.reply = lambda call: unreadable() if picture(1).read() in call.images else "[[A]]"
    ranking = await run(illustrated(map(picture, range(5))))
    assert (ranking.health["judge"].verdicts, ranking.health["judge"].failures) == (8, 2)


async def test_an_image_that_changed_after_it_was_read_is_not_sent(server):
    def changed():
        raise InputError("cat.png has changed.")

    data = illustrated([Image("1" * 64, "image/png", 10, 10, 10, changed)])
    with pytest.raises(OracleDead, match="has changed") as raised:
        await ask(judge_at(server, data, model="gpt-4o"))
    assert (raised.value.cost.usd, server.count) == (0, 0)
