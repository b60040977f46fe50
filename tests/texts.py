"""Made-up requests to a bank, and a tiny encoder with random weights that knows their words."""

import json
from functools import cache
from string import ascii_lowercase

import numpy as np
import pandas as pd
import pytest
import torch

from flowgauge import FlowDetector

SUBJECTS = {
    "cards": "card pin chip limit wallet stolen blocked expired contactless replacement",
    "loans": "loan mortgage interest rate repay borrow term instalment deposit approval",
    "transfers": "transfer payment recipient iban abroad pending fee currency salary refund",
}
FILLERS = "please help with my the about new why is when"
STRANGE = "volcano giraffe pancake violin"
FEATURES = 96
QUICK = {"random_state": 0, "layers": 1, "hidden": 8, "epochs": 1}


def requests(count, seed=0):
    """A `text` of two fillers and four words on its `topic`, and an `amount` that has no bearing on it."""
    random = np.random.default_rng(seed)
    topics = random.choice(list(SUBJECTS), count)
    texts = [
        " ".join([*random.choice(FILLERS.split(), 2), *random.choice(SUBJECTS[topic].split(), 4)])
        for topic in topics
    ]
    return pd.DataFrame({"text": texts, "topic": topics, "amount": random.normal(50, 5, count).round(2)})


def tiny_encoder(folder, family="Bert"):
    """Its folder, with no settings of sentence-transformers."""
    transformers = pytest.importorskip("transformers")
    words = " ".join([*SUBJECTS.values(), FILLERS, STRANGE, ". , ' : !", *ascii_lowercase]).split()
    tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *words, *(f"##{one}" for one in ascii_lowercase)]
    folder = folder / f"tiny-{family}"
    transformers.BertTokenizer({token: at for at, token in enumerate(tokens)}).save_pretrained(folder)
    sizes = {
        "hidden_size": FEATURES,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 32,
    }
    config = getattr(transformers, f"{family}Config")(
        vocab_size=len(tokens), max_position_embeddings=48, pad_token_id=1, **sizes
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = getattr(transformers, f"{family}Model")(config)
    network.embeddings.word_embeddings.weight.data *= 10  # so that a word counts for more than its place
    network.save_pretrained(folder)
    return str(folder)


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


@cache
def saved_models(folder):
    """The folders of a model of texts alone, and of one with other columns. Pass pytest's base folder."""
    options, rows = QUICK | {"backbone": tiny_encoder(folder)}, requests(1000)
    alone = FlowDetector(**options).fit(rows["text"].tolist())
    beside = FlowDetector(types={"text": "text"}, **options).fit(rows)
    return alone.save(folder / "questions"), beside.save(folder / "tickets")
