"""What one row says that its model was asked. Rows whose questions agree share a `Prompt`."""

from typing import NamedTuple

from rmo_async.data.cells import words_of
from rmo_async.data.messages import Message
from rmo_async.data.parts import images_in, parts_of


class Question(NamedTuple):
    turns: tuple[str, ...] = ()
    """Empty if the row does not hold its prompt's text."""
    system: str = ""
    history: tuple[Message, ...] = ()

    @property
    def texts(self) -> tuple[str, ...]:
        """Its history spelled out, and then its turns."""
        return *(one.spelled_out for one in self.history), *self.turns

    @property
    def text(self) -> str:
        return "\n\n".join(self.texts)

    @property
    def has_images(self) -> bool:
        return bool(images_in(self.texts))

    def without_images(self) -> "Question":
        words = ([part for part in parts_of(text) if isinstance(part, str)] for text in self.texts)
        return Question(tuple(map("".join, words)))

    def agrees(self, other: "Question") -> bool:
        """Whether they can be one prompt. Their system messages may differ."""
        if self.turns == other.turns and self.history == other.history:
            return True
        # A file of answers may repeat a prompt's text without its images.
        if self.has_images != other.has_images:
            return self.without_images().agrees(other.without_images())
        # A failed conversation may hold only its first turns.
        pairs = zip(words_of(self.texts), words_of(other.texts), strict=False)
        return all(a == b for a, b in pairs) and len(self.history) == len(other.history)

    def wraps(self, other: "Question") -> bool:
        """Whether it holds the other's first turn, as a template would."""
        if not (inner := words_of(other.turns)[0]):
            return False
        before, found, after = " ".join(words_of(self.texts)).partition(inner)
        # "Question 12" is not "Question 1" in a template.
        splits_a_number = (
            edge.isdigit() and beside.isdigit()
            for edge, beside in ((inner[0], before[-1:]), (inner[-1], after[:1]))
        )
        return bool(found) and not any(splits_a_number)


NO_QUESTION = Question()
