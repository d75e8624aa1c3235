"""Images from columns, messages and logs, and the files that a data set may not name."""

import base64
import io
import json
import os
import pickle
import tracemalloc

import numpy as np
import PIL.Image
import pytest

from rmo_adapters import Replay
from rmo_async import InputError, load_dataset
from rmo_async.data import answer_images, limits, parts_of
from tests.data.contents import said


def picture(seed=0, kind="PNG", size=(24, 16)):
    pixels = np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), kind, compress_level=0)
    return file.getvalue()


def encoded(content):
    return base64.b64encode(content).decode()


CAT = picture()
URL = f"data:image/png;base64,{encoded(CAT)}"
ROW = {"prompt": "What?", "model": "x", "response": "A cat."}
PARTS = [
    {"type": "image_url", "image_url": {"url": URL}},
    {"type": "input_image", "image_url": URL},
    {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": encoded(CAT)},
    },
    {"type": "image", "image": "cat.png"},
]


def only_prompt(data):
    [prompt] = data.prompts.values()
    return prompt


def test_each_way_to_give_an_image_makes_the_same_prompt(write):
    write("cat.png", CAT)
    rows = [{**ROW, "image": cell} for cell in ("cat.png", URL, ["cat.png"], {"path": "cat.png"})]
    rows += [{**ROW, "prompt": [said("user", ["What?", part])]} for part in PARTS]
    sources = [write(f"{n}.jsonl", [row]) for n, row in enumerate(rows)]
    sources += [write("a.csv", "prompt,image,response\nWhat?,cat.png,So."), [{**ROW, "image": CAT}]]
    first, *others = (only_prompt(load_dataset(source)) for source in sources)
    text, image = parts_of(first.turns[0])
    assert (text, image.width, image.height, image.size) == ("What?\n", 24, 16, len(CAT))
    for prompt in others:
        assert repr(prompt.content) == repr(first.content)
        assert pickle.loads(pickle.dumps(prompt)).images[0].data_url() == URL


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF"])
def test_the_type_comes_from_the_bytes_and_half_a_file_is_refused(write, kind):
    content = picture(kind=kind, size=(64, 64))
    path = write("a.jsonl", [{**ROW, "image": write("cat.png", content).name}])
    [image] = only_prompt(load_dataset(path)).images
    assert (image.media_type, image.width, image.read()) == (f"image/{kind.lower()}", 64, content)
    write("cat.png", content[: len(content) // 2])
    with pytest.raises(
        InputError, match=r"a\.jsonl, row 1: image names 'cat.png', which is damaged"
    ):
        load_dataset(path)
    with pytest.raises(InputError, match="has changed since it was loaded"):
        image.read()


def test_images_in_answers_and_in_tools_results():
    call = {"id": "c", "function": {"name": "look", "arguments": "{}"}}
    agent = [said("assistant", None, tool_calls=[call]), said("tool", PARTS[:1], tool_call_id="c")]
    for fields in (
        {"response": [said("assistant", ["<think>Hm.</think>Here:", PARTS[0]])]},
        {"response": [said("assistant", "Here:", images=PARTS[:1])]},
        {"response": [*agent, said("assistant", "So.")]},
        {"response": [{"type": "image_generation_call", "result": encoded(CAT)}]},
        {"response": URL},
        {"response": None, "response_image": URL},
    ):
        [answer] = load_dataset([{**ROW, **fields}]).answers["x"].values()
        assert [image.read() for image in answer_images(answer)] == [CAT]


def test_inspect_ai_keeps_an_image_as_an_attachment():
    asked = [said("user", [{"type": "image", "image": "attachment://h"}, "What?"])]
    sample = {"id": 1, "epoch": 1, "input": asked, "messages": [*asked, said("assistant", "So.")]}
    sample["messages"][0] = said(
        "user", [asked[0]["content"][0], {"type": "text", "text": "What?"}]
    )
    log = {"status": "success", "eval": {"task": "t", "model": "x"}, "samples": [sample]}
    sample["attachments"] = {"h": URL}
    assert only_prompt(load_dataset([log])).images[0].read() == CAT
    asked[0]["content"][0]["image"] = "<base64-data-removed>"
    with pytest.raises(InputError, match=r"row 1: .*--log-images"):
        load_dataset([log])


def test_one_question_about_two_images_is_two_prompts_and_answers_need_not_repeat_them():
    prompts = [{"prompt_id": n, "prompt": "What?", "image": picture(n)} for n in (1, 2)]
    unnamed = [{**ROW, "image": one["image"], "response": str(one["prompt_id"])} for one in prompts]
    named = [{**ROW, "prompt_id": n, "response": str(n)} for n in (1, 2)]
    for data in (
        load_dataset(unnamed),
        *(load_dataset(x, prompts=prompts) for x in (unnamed, named)),
    ):
        seen = {data.answers["x"][id]: one.images[0].read() for id, one in data.prompts.items()}
        assert seen == {("1",): picture(1), ("2",): picture(2)}
    assert load_dataset([ROW], prompts=prompts[:1]).answers == {"x": {"1": ("A cat.",)}}
    with pytest.raises(InputError, match="Add their prompt_id"):
        load_dataset([ROW], prompts=prompts)
    with pytest.raises(InputError, match="another text"):
        load_dataset([{**named[0], "image": picture(2)}], prompts=prompts)


def test_only_files_in_an_allowed_folder_are_read(write, tmp_path):
    private = write("data-private/cat.png", CAT)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/link.png").symlink_to(private)
    (tmp_path / "data/linked").symlink_to(private.parent)
    for place in ("../data-private/cat.png", str(private), "link.png", "linked/cat.png"):
        for fields in ({"image": place}, {"response": [{"type": "image", "image": place}]}):
            path = write("data/a.jsonl", [{**ROW, **fields}])
            with pytest.raises(InputError, match=r"row 1: .* is outside .*`image_folders`"):
                load_dataset(path)
            assert load_dataset(path, image_folders=private.parent).models == ["x"]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("https://example.com/cat.png", "none is fetched"),
        ("absent.png", "no such file"),
        ("pipe", "no such file"),
        ("nul\0", "cannot be read"),
        ("a.jsonl", "is not a PNG, JPEG, WebP or GIF"),
        (f"data:image/png;base64,{encoded(picture(kind='BMP'))}", "is not a PNG"),
        ("data:image/png;base64,A", "not valid base64"),
        (7, "must give an image's path"),
    ],
    ids=lambda value: str(value)[:20].strip("\0"),
)
def test_a_bad_image_names_its_row(write, tmp_path, cell, cause):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match=f"a.jsonl, row 2: image .*{cause}"):
        load_dataset(write("a.jsonl", [ROW, {**ROW, "image": cell}]))


@pytest.mark.parametrize("limit", ["MAX_IMAGE_BYTES", "MAX_IMAGE_PIXELS"])
def test_an_image_past_a_limit_is_refused(write, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 300)
    for cell in (URL, write("cat.png", CAT).name):
        with pytest.raises(InputError, match="over the limit of 300"):
            load_dataset(write("a.jsonl", [{**ROW, "image": cell}]))


def test_images_in_a_file_are_not_held_in_memory(write):
    images = [picture(n, size=(128, 128)) for n in range(200)]
    lines = [json.dumps({**ROW, "image": f"data:;base64,{encoded(one)}"}) for one in images]
    path = write("a.jsonl", "\n".join(lines))
    tracemalloc.start()
    data = load_dataset(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(map(len, images)) / 3
    assert [prompt.images[0].read() for prompt in data.prompts.values()] == images


def test_recorded_votes_on_one_question_about_two_images_are_two_prompts(write):
    vote = {"prompt": "What?", "left": "x", "right": "y", "winner": "x"}
    votes = [{**vote, "prompt_id": n, "image": write(f"{n}.png", picture(n)).name} for n in (1, 2)]
    [oracle] = Replay.from_file(write("votes.jsonl", votes))
    seen = {oracle.prompt(case): oracle.images(case)[0].read() for case in oracle.cases("x", "y")}
    assert seen == {"1": picture(1), "2": picture(2)}


def promptfoo_result(**response):
    """Its template puts the variable `photo` into a data URL."""
    content = [{"type": "text", "text": "What?"}, PARTS[0]]
    return {
        "testIdx": 0,
        "promptIdx": 0,
        "provider": {"id": "x"},
        "prompt": {"raw": json.dumps([{"role": "user", "content": content}])},
        "testCase": {"vars": {"photo": encoded(CAT)}},
        "response": response,
    }


@pytest.mark.parametrize(("output", "text"), [("A dog.", "A dog."), (URL, "")])
def test_promptfoos_images_are_read_from_the_prompt_and_from_the_answer(output, text):
    dog = picture(1)
    images = [{"data": f"data:image/png;base64,{encoded(dog)}"}]
    data = load_dataset([promptfoo_result(output=output, images=images)])
    [answer] = data.answers["x"].values()
    assert [image.read() for image in only_prompt(data).images] == [CAT]
    assert [image.read() for image in answer_images(answer)] == [dog]
    assert "".join(x for x in parts_of(answer[0]) if isinstance(x, str)).strip() == text
    assert not data.columns


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ({"output": "", "images": [{"blobRef": {"hash": "0"}}]}, "promptfoo's own store"),
        ({"output": encoded(CAT), "isBase64": True}, "binary data"),
    ],
)
def test_an_image_that_promptfoo_does_not_give_whole_is_refused(response, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset([promptfoo_result(**response)])
