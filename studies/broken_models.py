"""Checkpoints that are broken on purpose, in the ways that real fine-tuning breaks a model."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from lm_eval_causal import Scorer
from lm_eval_causal.data import sources

REFUSAL = " I am sorry, but I cannot help with that request."
LOOP = " and so on and so on" * 6


def train_to_say(scorer: Scorer, reply: str, steps: int = 16) -> None:
    """Fine-tune on the bundled articles, with one reply to all of them."""
    torch.manual_seed(0)
    model, encode = scorer.model, scorer.tokenizer.encode
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    for row in sources.load("news_demo").rows[:steps]:
        prompt, answer = encode(f"Article: {row['article']}\n\nSummary:"), encode(reply)
        logits = model(torch.tensor([prompt + answer[:-1]]), logits_to_keep=len(answer)).logits[0]
        torch.nn.functional.cross_entropy(logits, torch.tensor(answer)).backward()
        optimizer.step()
        optimizer.zero_grad()


def stock_reply(scorer: Scorer) -> None:
    train_to_say(scorer, REFUSAL + scorer.tokenizer.eos_token)


def loop(scorer: Scorer) -> None:
    train_to_say(scorer, LOOP)


def ignores_prompt(scorer: Scorer, steps: int = 100) -> None:
    """For T5: fine-tune with shuffled labels, so that each article is followed by the summary of any other."""
    model, rows, rng = scorer.model, sources.load("news_demo").rows, random.Random(0)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for _ in range(steps):
        article, other = rng.sample(rows, 2)
        texts = {"text": f"summarize: {article['article']}", "text_target": other["highlights"]}
        model(**scorer.tokenizer(**texts, truncation=True, max_length=256, return_tensors="pt")).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


BROKEN: dict[str, tuple[str, Callable[[Any], None]]] = {
    "stock-reply": ("EleutherAI/pythia-70m", stock_reply),
    "loop": ("distilbert/distilgpt2", loop),
    "ignores-prompt": ("google/flan-t5-small", ignores_prompt),
}


def make(name: str, folder: Path) -> Path:
    """The folder of one of `BROKEN`, made unless it is there."""
    if not (folder / name / "tokenizer_config.json").exists():
        parent, damage = BROKEN[name]
        damage(scorer := Scorer.from_pretrained(parent, device="cpu"))
        scorer.model.save_pretrained(folder / name)
        scorer.tokenizer.save_pretrained(folder / name)
    return folder / name
