"""The [data] table of rmo.toml."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from rmo_async.data.cells import quoted
from rmo_async.data.dataset import Candidate, Dataset
from rmo_async.data.limits import MAX_TEXT_CHARACTERS
from rmo_async.data.load import Missing, load_dataset
from rmo_async.data.plain_texts import load_texts
from rmo_async.data.readers.sources import is_table_name
from rmo_async.errors import InputError
from rmo_async.plugins import ConfigPath

OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
"""Lets a key that takes a list take a single value too."""
ConfigPaths = Annotated[list[ConfigPath], OneOrMore]


class DataSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    answers: ConfigPaths | None = None
    prompts: ConfigPaths | None = None
    references: ConfigPaths | None = None
    models: Annotated[list[str], OneOrMore] | None = None
    """Only these models of the answers."""
    missing: Missing = "error"
    texts: list[str] | dict[str, str] | ConfigPath | None = None
    """Plain texts to rank in place of answers, or a file of them. A table gives each a name."""
    columns: dict[str, str | list[str]] = {}
    """The file's own headings."""
    image_folders: ConfigPaths = []
    """Where a file may name images, besides in or below its own folder."""
    prompt: str = ""
    """What the texts respond to, if anything."""

    def load(self, candidates: Iterable[Candidate] = ()) -> Dataset:
        candidates = list(candidates)
        if self.texts is not None:
            if candidates or self.model_fields_set - {"texts", "prompt", "columns"}:
                raise InputError("[data] texts goes with prompt only: no answers, no candidates.")
            if isinstance(self.texts, Path):
                return load_texts(self.texts, prompt=self.prompt, columns=self.columns)
            if self.columns:
                raise InputError("[data] columns goes with a file of texts, or of answers.")
            return _checked_texts(self.texts, self.prompt)
        if self.prompt:
            raise InputError("[data] prompt goes with texts. For a file of prompts, write prompts.")
        if not (self.model_fields_set or candidates):
            return Dataset()
        return load_dataset(
            self.answers,
            prompts=self.prompts,
            references=self.references,
            candidates=candidates,
            models=self.models,
            missing=self.missing,
            columns=self.columns,
            image_folders=self.image_folders,
        )


def _checked_texts(texts: list[str] | dict[str, str], prompt: str) -> Dataset:
    if isinstance(texts, list) and texts and all(map(is_table_name, texts)):
        raise InputError(
            "[data] texts lists files, whose names would be ranked. Give one path, folder or glob."
        )
    for name, count in Counter(iter(texts)).items():
        if count > 1:
            raise InputError(f"[data] texts holds {quoted(name)} {count} times.")
    if any(
        len(text) > MAX_TEXT_CHARACTERS
        for text in (texts.values() if isinstance(texts, dict) else texts)
    ):
        raise InputError(
            f"[data] texts: one is over the limit of {MAX_TEXT_CHARACTERS:,} characters."
        )
    return Dataset.from_texts(texts, prompt)
