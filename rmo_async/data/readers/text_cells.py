"""Reads one cell as a prompt, a context or an answer, be it text, a list of turns or messages."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real

from rmo_async.data import limits
from rmo_async.data.cells import BadCell, as_list, is_absent, quoted
from rmo_async.data.messages import Message, Turns, answer_of
from rmo_async.data.parts import images_in, joined, with_images
from rmo_async.data.readers.chat_formats import (
    ReadImage,
    as_json,
    is_chat,
    question_of,
    read_messages,
    split_transcript,
)
from rmo_async.data.readers.question import NO_QUESTION, Question
from rmo_async.data.thoughts import without_opening_thoughts
from rmo_async.text import storable

# FastChat's mark of a failed call, and what Excel and Google Sheets leave of a text that they
# took for a formula, such as a list that starts with a dash.
_ERROR_MARKS = {"$ERROR$", "#NAME?", "#ERROR!"}
# Any other object stays whole, since an answer may cite a passage's title or id.
_TEXT_PARTS = ("text", "input_text")


def check_length(texts: Iterable[str]) -> None:
    if sum(map(len, texts)) > limits.MAX_TEXT_CHARACTERS:
        raise BadCell(f"is over the limit of {limits.MAX_TEXT_CHARACTERS:,} characters.")


def unless_failed(turns: Turns, blank_counts: bool) -> Turns | None:
    """None if a turn is a mark of failure, or is blank where a blank is no answer."""
    for turn in turns:
        if len(text := turn.strip()) < 8 and (text in _ERROR_MARKS or not (blank_counts or text)):
            return None
    return turns


def _turn(cell: object) -> str | None:
    for key in ("content", "answer"):
        if isinstance(cell, Mapping) and key in cell:
            cell = cell[key]
    if isinstance(cell, str):
        return storable(cell)
    if is_absent(cell):
        return None
    if isinstance(cell, Real):
        return str(cell)
    raise BadCell(f"must be text, not {quoted(cell)}.")


def read_turns(cell: object) -> Turns | None:
    if cell is None:
        return None
    if type(cell) is str:
        return (storable(cell),)
    parts = as_list(cell)
    turns = tuple(turn for turn in map(_turn, parts) if turn is not None)
    return turns if turns and len(turns) == len(parts) else None


def filled_turns(cell: object) -> Turns | None:
    turns = read_turns(cell)
    check_length(turns or ())
    return turns if turns and any(map(str.strip, turns)) else None


def said_by(role: str, cell: object) -> Turns | None:
    """A text, a list of turns, or this role's side of a conversation."""
    turns = as_list(cell)
    return read_turns(
        [x for x in turns if not isinstance(x, Mapping) or x.get("role", role) == role]
    )


def read_material(cell: object) -> str:
    """A system message or a context: a text, or a list of passages."""
    parts = [
        one.get("text", one) if isinstance(one, Mapping) and one.get("type") in _TEXT_PARTS else one
        for one in as_list(cell)
        if not is_absent(one)
    ]
    texts = [storable(one) if isinstance(one, str) else as_json(one) for one in parts]
    check_length(texts)
    return "\n\n".join(filter(str.strip, texts))


def plain_question(cell: object) -> Question:
    """From a text, or a list of turns."""
    return Question(filled_turns(cell) or ())


def read_question(read_image: ReadImage, cell: object, answered: int) -> Question:
    """`answered` is the number of turns in an answer beside it, or 0."""
    if not is_chat(cell):
        return plain_question(cell)
    messages = read_messages(cell, "user", read_image)
    asked = tuple(one.text for one in messages if one.role == "user")
    # A closing reply is some model's, or the right one: no part of the question.
    closed = messages[-1].role == "assistant"
    while closed and messages and messages[-1].role in ("assistant", "tool"):
        messages.pop()
    question = question_of(messages)
    only_asks = all(one.role == "user" for one in question.history)
    if answered > 1 or (not answered and (closed or only_asks)):
        question = Question(asked, question.system)
    check_length((question.system, *question.texts))
    return question if question.history or any(map(str.strip, question.turns)) else NO_QUESTION


def read_transcript(read_image: ReadImage, cell: object) -> tuple[Question, Turns | None]:
    if is_absent(cell) or (isinstance(cell, str) and not cell.strip()):
        return NO_QUESTION, None
    question, replies = split_transcript(read_messages(cell, "assistant", read_image))
    check_length((question.system, *question.texts))
    return question if any(map(str.strip, question.turns)) else NO_QUESTION, _answer(replies)


def read_answer(read_image: ReadImage, cell: object) -> Turns | None:
    """None if it is absent or failed."""
    if type(cell) is str:
        if cell.startswith("data:image/") and ";base64," in cell[:30]:
            return (joined([read_image(cell)], ""),)
        spoken = without_opening_thoughts(storable(cell))
        return (spoken,) if spoken or not cell else None
    if not is_chat(cell):
        turns = read_turns(cell)
        return turns and _spoken(turns)
    messages = read_messages(cell, "assistant", read_image)
    if messages and messages[0].role in ("system", "user"):
        return _answer(split_transcript(messages)[1])
    if all(one.role == "assistant" and not one.tool_calls for one in messages):
        return _answer([[one] for one in messages])
    return _answer([messages])


def read_samples(read_image: ReadImage, cell: object) -> list[Turns | None]:
    """A list of answers to one prompt. Each may be a choice of MT-Bench or of OpenAI."""
    answers = []
    for sample in as_list(cell):
        ended = sample.get("finish_reason") if isinstance(sample, Mapping) else None
        for key in ("turns", "message", "text"):
            if isinstance(sample, Mapping) and key in sample:
                sample = sample[key]
        answer = None if ended == "content_filter" else read_answer(read_image, sample)
        # Hidden thinking can use up the whole limit.
        answers.append(None if ended == "length" and answer == ("",) else answer)
    return answers or [None]


def read_choices(read_image: ReadImage, cell: object) -> list[Turns | None]:
    """Texts here would be the options of a question, and no model's answers."""
    if not all(isinstance(one, Mapping) or is_absent(one) for one in as_list(cell)):
        raise BadCell(f"must be a list of objects with turns, not {quoted(cell)}.")
    return read_samples(read_image, cell)


def _spoken(turns: Turns) -> Turns | None:
    """Without thinking. A model that never came out of it gave no answer."""
    spoken = tuple(map(without_opening_thoughts, turns))
    only_thinking = any(turn and not said for turn, said in zip(turns, spoken, strict=True))
    return None if only_thinking else spoken


def _answer(replies: Sequence[Sequence[Message]]) -> Turns | None:
    turns = []
    for reply in replies:
        said = list(map(_without_thoughts, reply))
        if not (said := [one for one in said if one.parts]) or not reply[-1].parts:
            return None
        turns.append(said)
    return answer_of(turns) if turns else None


def _without_thoughts(message: Message) -> Message:
    if (
        message.role != "assistant"
        or (text := without_opening_thoughts(message.text)) == message.text
    ):
        return message
    text = with_images(text, images_in([message.text]))
    return replace(message, parts=(*filter(None, [text]), *message.tool_calls))
