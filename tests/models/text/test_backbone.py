"""An encoder gives the embeddings that sentence-transformers gives, on every engine and in any company."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowgauge import InputError
from flowgauge.models.engines import onnx_runtime, torchscript
from flowgauge.models.engines.chunks import by_length
from flowgauge.models.text.backbone import DEFAULT_BACKBONE, build_encoder, load_backbone
from flowgauge.models.text.encoder import POOLINGS
from flowgauge.models.text.tokenizer import count_tokens
from tests.texts import FEATURES, tiny_encoder, write_json

library = pytest.importorskip("sentence_transformers")
TEXTS = ["My card is Blocked!", "", "loan " * 600, "[PAD] fee [PAD]", "Où est ma carte ? 我的卡 😀", "pin"]


def embed(backbone, texts=TEXTS):
    return backbone.encoder(torch.from_numpy(backbone.tokenizer(texts)))[0].numpy()


def assert_as_the_library(name):
    backbone = load_backbone(name)
    np.testing.assert_allclose(embed(backbone), library.SentenceTransformer(name).encode(TEXTS), atol=2e-5)
    return backbone


def test_minilm():
    try:
        assert assert_as_the_library(DEFAULT_BACKBONE).tokenizer.max_tokens == 256
    except InputError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(("family", "include_prompt"), [("Bert", False), ("Roberta", True), ("MPNet", True)])
def test_pooling_prompt_length_and_head_are_the_encoders_own(tmp_path, family, include_prompt):
    from sentence_transformers.sentence_transformer import modules

    with torch.random.fork_rng():
        torch.manual_seed(0)
        steps = [
            modules.Transformer(tiny_encoder(tmp_path, family), max_seq_length=20),
            modules.Pooling(FEATURES, tuple(POOLINGS), include_prompt=include_prompt),
            modules.Dense(FEATURES * len(POOLINGS), 16),
            modules.Normalize(),
        ]
    model = library.SentenceTransformer(modules=steps, prompts={"q": "help: "}, default_prompt_name="q")
    model.save(str(tmp_path / "saved"), create_model_card=False)
    backbone = assert_as_the_library(str(tmp_path / "saved"))

    rebuilt = build_encoder(backbone.layout)
    rebuilt.load_state_dict(backbone.encoder.state_dict())
    graph = onnx_runtime.OnnxEngine(onnx_runtime.convert(rebuilt, "forward", backbone.tokenizer.example(3)))
    alone = [graph(row[None])[0][0] for row in backbone.tokenizer(TEXTS)]
    for found in (graph(backbone.tokenizer(TEXTS))[0], alone):
        np.testing.assert_allclose(found, embed(backbone), atol=2e-5)


def test_a_plain_model_and_the_settings_of_older_releases(tmp_path):
    folder = Path(tiny_encoder(tmp_path))
    plain = assert_as_the_library(str(folder))
    steps = {"Transformer": "", "Pooling": "1_Pooling"}
    write_json(
        folder / "modules.json",
        [
            {"name": kind, "path": path, "type": f"sentence_transformers.models.{kind}"}
            for kind, path in steps.items()
        ],
    )
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 12, "do_lower_case": True})
    write_json(
        folder / "1_Pooling/config.json",
        {"word_embedding_dimension": FEATURES, "pooling_mode_cls_token": True},
    )
    assert (plain.layout["pooling"], assert_as_the_library(str(folder)).layout["pooling"]) == (
        ["mean"],
        ["cls"],
    )

    write_json(
        folder / "modules.json", [{"path": "", "type": "sentence_transformers.models.StaticEmbedding"}]
    )
    with pytest.raises(InputError, match="has a StaticEmbedding module"):
        load_backbone(str(folder))
    (folder / "modules.json").unlink()
    (folder / "tokenizer.json").unlink()
    with pytest.raises(InputError, match="has no tokenizer"):
        load_backbone(str(folder))


def test_a_trace_can_make_its_masks_on_another_device(tmp_path):
    backbone = load_backbone(tiny_encoder(tmp_path))
    trace = torchscript.freeze(backbone.encoder, "forward", torch.from_numpy(backbone.tokenizer.example(3)))
    loaded = torchscript.load(torchscript.dump(trace))
    torchscript.move_new_tensors(loaded, "cuda:1")
    graph = str(loaded.graph)
    assert 'value="cuda:1"' in graph
    assert 'value="cpu"' not in graph


@given(st.lists(st.integers(1, 600), min_size=2, max_size=200), st.integers(1, 2))
def test_rows_run_by_length_come_back_in_order_with_little_padding(sizes, threads):
    rows, padding = np.where(np.arange(600) < np.array(sizes)[:, None], 7, -1), []

    def run(chunk):
        lengths = count_tokens(chunk)
        padding.append((lengths.max() - lengths).sum())
        return [lengths]

    assert by_length(run, count_tokens, threads)(rows)[0].tolist() == sizes
    assert max(padding) <= 20
