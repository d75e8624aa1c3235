"""What two runs were given that differs: models, answers, prompts, judges and settings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rmo_async.journal.timeline import Judged

_SETTINGS = "method", "top", "delta", "tolerance", "until", "style_control", "baseline", "seed"
# These decide how a call is sent and paid for, and not what it says.
_TRANSPORT = {"price", "batch", "timeout", "attempts", "headers", "lease_seconds"}


@dataclass(frozen=True)
class InputChanges:
    models_added: list[str]
    models_removed: list[str]
    answers_changed: dict[str, int]
    """For each model, on how many of the prompts where both runs judged it. It may be 0."""
    answers_unknown: list[str]
    """The models of both runs that have no stored text on such a prompt."""
    prompts_added: int | None
    """Prompts with a verdict in the later run alone. An edited one is both added and removed.
    None unless both runs' verdicts on prompts are stored."""
    prompts_removed: int | None
    judges_added: list[str]
    judges_removed: list[str]
    judges_changed: dict[str, list[str]]
    """The names of the settings that differ. Their values can be private."""
    settings_changed: dict[str, tuple[Any, Any]]

    @property
    def new_answers(self) -> dict[str, int]:
        return {item: count for item, count in self.answers_changed.items() if count}

    @property
    def judging_changed(self) -> bool:
        return bool(self.judges_added or self.judges_removed or self.judges_changed)


def input_changes(
    old: Mapping[str, Any], new: Mapping[str, Any], then: Sequence[Judged], now: Sequence[Judged]
) -> InputChanges:
    """From two runs' settings, and the answers that each judged."""
    old_items, new_items = dict.fromkeys(old["items"]), dict.fromkeys(new["items"])
    # Ids change when a file is sorted again, so prompts go by their texts where both have those.
    by_text = all(any(one.prompt_text for one in run) for run in (then, now))
    before, after = _texts(then, by_text), _texts(now, by_text)
    changed: dict[str, int] = {}
    for item, prompt in sorted(before.keys() & after.keys()):
        if (one := before[item, prompt]) and (other := after[item, prompt]):
            # With several samples of an answer, two runs may each have judged only some.
            changed[item] = changed.get(item, 0) + one.isdisjoint(other)
    old_prompts, new_prompts = ({prompt for _, prompt in run} for run in (before, after))
    judges_added, judges_removed, judges_changed = judge_changes(old, new)
    return InputChanges(
        models_added=[item for item in new_items if item not in old_items],
        models_removed=[item for item in old_items if item not in new_items],
        answers_changed=changed,
        answers_unknown=[item for item in new_items if item in old_items and item not in changed],
        prompts_added=len(new_prompts - old_prompts) if then and now else None,
        prompts_removed=len(old_prompts - new_prompts) if then and now else None,
        judges_added=judges_added,
        judges_removed=judges_removed,
        judges_changed=judges_changed,
        settings_changed={key: (old[key], new[key]) for key in _SETTINGS if old[key] != new[key]},
    )


def _texts(judged: Sequence[Judged], by_text: bool) -> dict[tuple[str, str], set[str]]:
    found = defaultdict[tuple[str, str], set[str]](set)
    for one in judged:
        prompt = one.prompt_text if by_text and one.prompt_text else one.prompt
        found[one.item, prompt].update([one.text] if one.text else [])
    return found


def judge_changes(
    old: Mapping[str, Any], new: Mapping[str, Any]
) -> tuple[list[str], list[str], dict[str, list[str]]]:
    """The judges that came, those that went, and the settings that changed for the rest."""
    before, after = judges(old), judges(new)
    changed = {}
    for name in filter(before.__contains__, after):
        one, other = before[name], after[name]
        # An older release recorded fewer settings, so one that it lacks may have been the same.
        # The first two releases had one version number, and only the second recorded `attempts`.
        alike = old["version"] == new["version"] and ("attempts" in one) == ("attempts" in other)
        keys = one.keys() | other.keys() if alike else one.keys() & other.keys()
        if differing := sorted(key for key in keys - _TRANSPORT if one.get(key) != other.get(key)):
            changed[name] = differing
    return sorted(after.keys() - before.keys()), sorted(before.keys() - after.keys()), changed


def judges(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Live models are recorded beside the judges, but have no weight."""
    return {name: one for name, one in settings["oracles"].items() if "weight" in one}
