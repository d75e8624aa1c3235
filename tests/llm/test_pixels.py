"""Leaderboards whose verdicts depend on the pixels that the judge is sent."""

import io

import PIL.Image
import pytest

from rmo_async import load_dataset, rank
from tests.llm.judging import answers_in, judge_at
from tests.llm.server import JudgeServer

SHADES = range(40, 200, 20)


def grey(shade):
    PIL.Image.new("L", (8, 8), shade).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def nearest_wins(call):
    """The first image is the prompt's. An answer is a number, or an image of its own."""
    wanted, *drawn = (PIL.Image.open(io.BytesIO(x)).getpixel((0, 0)) for x in call.images)
    answers = answers_in(call)
    shades = drawn or map(int, answers.values())
    misses = {letter: abs(shade - wanted) for letter, shade in zip(answers, shades, strict=True)}
    if len(misses) == 1:
        return f"[[{100 - misses['A']}]]"
    return f"[[{' > '.join(sorted(misses, key=misses.get))}]]"


async def order_of(rows, size):
    data = load_dataset(rows)
    with JudgeServer(nearest_wins) as server:
        judge = judge_at(server, data, answers_per_call=size)
        return (await rank(data.models, [judge])).order


@pytest.mark.parametrize("size", [1, 2, 3])
async def test_the_same_words_rank_otherwise_under_other_images(size):
    def rows(shift):
        return [
            {"prompt": "How bright?", "image": grey(shade + shift), "model": name, "answer": answer}
            for shade in SHADES
            for name, off in (("low", 0), ("middle", 8), ("high", 18))
            for answer in [str(shade + off)]
        ]

    assert await order_of(rows(0), size) == ["low", "middle", "high"]
    assert await order_of(rows(18), size) == ["high", "middle", "low"]


@pytest.mark.parametrize("size", [1, 2, 3])
async def test_each_answers_image_stands_in_its_own_place(size):
    rows = [
        {"prompt": "Copy it.", "image": grey(shade), "model": name, "answer": "Done."}
        | {"response_image": grey(shade + off)}
        for shade in SHADES
        for name, off in (("rough", 9), ("exact", 0), ("wild", 30))
    ]
    assert await order_of(rows, size) == ["exact", "rough", "wild"]
