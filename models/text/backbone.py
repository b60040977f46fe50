"""Loads a sentence encoder as sentence-transformers saves it. No code of the encoder's own runs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from flowgauge.models.errors import FlowgaugeError, InputError, one_line
from flowgauge.models.extras import require
from flowgauge.models.layers.weights import seeded
from flowgauge.models.text.encoder import POOLINGS, Layout, SentenceEncoder
from flowgauge.models.text.tokenizer import Tokenizer

DEFAULT_BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 8192  # some encoders state no limit, and attention's memory grows with the square
# Releases before 6 have a switch for each pooling, in the order of POOLINGS.
_SWITCHES = (
    "cls_token",
    "max_tokens",
    "mean_tokens",
    "mean_sqrt_len_tokens",
    "weightedmean_tokens",
    "lasttoken",
)
_PLAIN_MODEL = [{"type": "Transformer", "path": ""}]  # which gets the mean of its tokens


class Backbone(NamedTuple):
    tokenizer: Tokenizer
    encoder: SentenceEncoder
    layout: Layout


def load_backbone(name: str) -> Backbone:
    """By its Hugging Face name or from a folder."""
    with _quiet_transformers():
        try:
            backbone = _load(_Files(name))
            backbone.encoder(torch.from_numpy(backbone.tokenizer.example(9)[-1:]))
        except FlowgaugeError:
            raise
        except Exception as error:  # the hub, the file formats and each model have their own types
            source = "the folder" if Path(name).is_dir() else "Hugging Face, and is not a folder"
            raise InputError(
                f"the backbone {name!r} cannot be loaded as a text encoder from {source}: {one_line(error)}"
            ) from None
    return backbone


def build_encoder(layout: Layout) -> SentenceEncoder:
    """An encoder that is ready for its saved weights."""
    with _quiet_transformers() as transformers, seeded(0):
        config = transformers.AutoConfig.for_model(**layout["network"])
        network = _model_class(config).from_config(config, dtype=torch.float32, attn_implementation="eager")
    return SentenceEncoder(_without_pooler(network), layout)


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    """Or it warns that a language model's output weights go unused."""
    transformers = require("transformers", "text")
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield transformers
    finally:
        transformers.logging.set_verbosity(verbosity)


class _Files(NamedTuple):
    name: str

    def find(self, *parts: str) -> str | None:
        return require("transformers", "text").utils.cached_file(
            self.name, str(PurePosixPath(*parts)), _raise_exceptions_for_missing_entries=False
        )

    def json(self, *parts: str) -> Any:
        return json.loads(Path(path).read_bytes()) if (path := self.find(*parts)) else {}

    def weights(self, folder: str) -> dict[str, Tensor]:
        if path := self.find(folder, "model.safetensors"):
            return safetensors.torch.load_file(path)
        return torch.load(str(self.find(folder, "pytorch_model.bin")), "cpu", weights_only=True)


def _load(files: _Files) -> Backbone:
    modules = files.json("modules.json") or _PLAIN_MODEL
    types, folders = [module["type"].rpartition(".")[2] for module in modules], [m["path"] for m in modules]
    for at, kind in enumerate(types):
        if kind not in (("Transformer",), ("Pooling",), ("Dense", "Normalize"))[min(at, 2)]:
            raise InputError(f"the backbone {files.name!r} has a {kind} module, which flowgauge cannot run")
    network = _load_network(files, folders[0])
    tokenizer = _load_tokenizer(files, folders[0], network)
    pooling = files.json(folders[1], "config.json") if len(folders) > 1 else {}
    layout = Layout(
        network=json.loads(network.config.to_json_string()),  # type: ignore[union-attr, operator]
        pooling=_pooling_names(pooling),
        unpooled_tokens=tokenizer.frame[0]
        if tokenizer.prompt and not pooling.get("include_prompt", True)
        else 0,
        head=[_head_step(files, *module) for module in zip(types[2:], folders[2:], strict=True)],
    )
    encoder = SentenceEncoder(network, layout)
    for step, folder in zip(encoder.head, folders[2:], strict=True):
        if isinstance(step, nn.Sequential):
            step.load_state_dict({k.replace("linear", "0"): v for k, v in files.weights(folder).items()})
    return Backbone(tokenizer, encoder, layout)


def _model_class(config: Any) -> Any:
    transformers = require("transformers", "text")
    return transformers.AutoModelForTextEncoding if "t5" in config.model_type else transformers.AutoModel


def _load_network(files: _Files, folder: str) -> nn.Module:
    source = {"subfolder": folder, "trust_remote_code": False}
    config = require("transformers", "text").AutoConfig.from_pretrained(files.name, **source)
    network, report = _model_class(config).from_pretrained(
        files.name, dtype=torch.float32, attn_implementation="eager", output_loading_info=True, **source
    )
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise InputError(f"the backbone {files.name!r} has no weights for {missing[0]}")
    return _without_pooler(network)


def _without_pooler(network: Any) -> nn.Module:
    """BERT's own pooler has no part in a sentence embedding, and many checkpoints lack its weights."""
    if hasattr(network, "pooler"):
        network.pooler = None
    network.config.use_cache = False
    return network


def _load_tokenizer(files: _Files, folder: str, network: Any) -> Tokenizer:
    loaded = require("transformers", "text").AutoTokenizer.from_pretrained(
        files.name, subfolder=folder, trust_remote_code=False
    )
    if len(loaded) <= len(loaded.all_special_ids):  # transformers makes up an empty one
        raise InputError(f"the backbone {files.name!r} has no tokenizer; save it in the same folder")
    backend, settings = loaded.backend_tokenizer, files.json(folder, "sentence_bert_config.json")
    if settings.get("do_lower_case"):
        normalizers = require("tokenizers", "text").normalizers
        backend.normalizer = normalizers.Sequence(
            [normalizers.Lowercase(), *filter(None, [backend.normalizer])]
        )
    positions = getattr(network.config, "max_position_embeddings", MOST_TOKENS)
    if hasattr(
        getattr(network, "embeddings", None), "padding_idx"
    ):  # RoBERTa counts its positions from there
        positions -= network.embeddings.padding_idx + 1
    max_tokens = min(settings.get("max_seq_length") or loaded.model_max_length, positions, MOST_TOKENS)
    whole = files.json("config_sentence_transformers.json")
    prompt = (whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or ""
    return Tokenizer(Tokenizer.pack(backend.to_str()), max_tokens, prompt, loaded.unk_token_id)


def _pooling_names(settings: dict[str, Any]) -> list[str]:
    switched = [
        name for name, key in zip(POOLINGS, _SWITCHES, strict=True) if settings.get(f"pooling_mode_{key}")
    ]
    names = settings.get("pooling_mode") or switched or "mean"
    return [names] if isinstance(names, str) else names


def _head_step(files: _Files, kind: str, folder: str) -> dict[str, Any]:
    if kind == "Normalize":
        return {"type": kind}
    settings = files.json(folder, "config.json")
    if settings.get("use_residual"):
        raise InputError(
            f"the backbone {files.name!r} has a residual Dense module, which flowgauge cannot run"
        )
    activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
    sizes = {key: settings[key] for key in ("in_features", "out_features")}
    return {"type": kind, **sizes, "bias": settings.get("bias", True), "activation": activation}
