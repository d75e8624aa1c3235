"""Has flan-t5 judge every ordered pair of the example's reviews, and keeps the result.

Its one argument is the model's size: base or small. flan_SIZE_chances.txt has a row for each review
shown first, a column for each shown second, and the chance that the model names the first, in
thousandths.
It needs torch and transformers, which the project does not depend on.
"""

import csv
import sys
from itertools import permutations
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

SIZE = sys.argv[1]
MODEL = f"google/flan-t5-{SIZE}"
PROMPT = "Review A: {}\nReview B: {}\nWhich review is more positive, A or B?"
BATCH = 64

here = Path(__file__).parent
with (here.parents[1] / "examples" / "best_texts" / "reviews.csv").open() as file:
    texts = [row["review"] for row in csv.DictReader(file)]

torch.set_num_threads(1)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForSeq2SeqLM.from_pretrained(MODEL).eval()
first, second = (tokenizer(letter).input_ids[0] for letter in "AB")
lengths = [len(ids) for ids in tokenizer(texts).input_ids]
# Pairs of like length share a batch, so that little of it is padding.
pairs = sorted(permutations(range(len(texts)), 2), key=lambda pair: sum(lengths[i] for i in pair))
table = [["500"] * len(texts) for _ in texts]
for start in range(0, len(pairs), BATCH):
    batch = pairs[start : start + BATCH]
    prompts = [PROMPT.format(texts[left], texts[right]) for left, right in batch]
    with torch.inference_mode():
        logits = model(
            **tokenizer(prompts, return_tensors="pt", padding=True),
            decoder_input_ids=torch.full((len(batch), 1), model.config.decoder_start_token_id),
        ).logits[:, 0]
    chances = torch.sigmoid(logits[:, first] - logits[:, second]).tolist()
    for (left, right), chance in zip(batch, chances, strict=True):
        table[left][right] = f"{1000 * chance:.0f}"
    print(start + len(batch), "of", len(pairs), flush=True)
(here / f"flan_{SIZE}_chances.txt").write_text("".join(" ".join(row) + "\n" for row in table))
