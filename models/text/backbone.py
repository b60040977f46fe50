"""Loads a sentence encoder as sentence-transformers saves it. No code of the encoder's own runs."""

import json
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from flowgauge.models.errors import InputError
from flowgauge.models.extras import BackboneFiles, check_weights, loading, require
from flowgauge.models.text.encoder import POOLINGS, Layout, SentenceEncoder
from flowgauge.models.text.tokenizer import Tokenizer

DEFAULT_BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 8192  # some encoders state no limit, and attention's memory grows with the square
# Releases before 6 have a switch for each pooling. These are their names, where they differ.
_SWITCHES = {"cls": "cls_token"} | {name: f"{name}_tokens" for name in ("max", "mean", "weightedmean")}
_PLAIN_MODEL = [{"type": "Transformer", "path": ""}]  # which gets the mean of its tokens


class Backbone(NamedTuple):
    tokenizer: Tokenizer
    encoder: SentenceEncoder
    layout: Layout


def load_backbone(name: str) -> Backbone:
    """By its Hugging Face name or from a folder."""
    with loading(name, "text", " as a text encoder"):
        backbone = _load(BackboneFiles(name))
        backbone.encoder(torch.from_numpy(backbone.tokenizer.example(9)[-1:]))
    return backbone


def build_encoder(layout: Layout) -> SentenceEncoder:
    """An encoder that is ready for its saved weights."""
    config = require("transformers", "text").AutoConfig.for_model(**layout["network"])
    with torch.random.fork_rng(devices=[]):  # it draws starting weights from the global generator
        network = _model_class(config).from_config(config, dtype=torch.float32, attn_implementation="eager")
    return SentenceEncoder(_without_pooler(network), layout)


def _weights(files: BackboneFiles, folder: str) -> dict[str, Tensor]:
    if path := files.find(folder, "model.safetensors"):
        return safetensors.torch.load_file(path)
    return torch.load(str(files.find(folder, "pytorch_model.bin")), "cpu", weights_only=True)


def _load(files: BackboneFiles) -> Backbone:
    modules = files.json("modules.json") or _PLAIN_MODEL
    types, folders = [module["type"].rpartition(".")[2] for module in modules], [m["path"] for m in modules]
    for at, kind in enumerate(types):
        if kind not in (("Transformer",), ("Pooling",), ("Dense", "Normalize"))[min(at, 2)]:
            raise InputError(f"the backbone {files.name!r} has a {kind} module, which flowgauge cannot run")
    network = _load_network(files, folders[0])
    tokenizer = _load_tokenizer(files, folders[0], network)
    pooling = files.json(folders[1], "config.json") if len(folders) > 1 else {}
    skips_prompt = tokenizer.prompt and not pooling.get("include_prompt", True)
    layout = Layout(
        network=json.loads(network.config.to_json_string()),  # type: ignore[union-attr, operator]
        pooling=_pooling_names(pooling),
        unpooled_tokens=tokenizer.frame[0] if skips_prompt else 0,
        head=[_head_step(files, *module) for module in zip(types[2:], folders[2:], strict=True)],
    )
    encoder = SentenceEncoder(network, layout)
    for step, folder in zip(encoder.head, folders[2:], strict=True):
        if isinstance(step, nn.Sequential):
            step.load_state_dict({k.replace("linear", "0"): v for k, v in _weights(files, folder).items()})
    return Backbone(tokenizer, encoder, layout)


def _model_class(config: Any) -> Any:
    transformers = require("transformers", "text")
    return transformers.AutoModelForTextEncoding if "t5" in config.model_type else transformers.AutoModel


def _load_network(files: BackboneFiles, folder: str) -> nn.Module:
    source = {"subfolder": folder, "trust_remote_code": False}
    config = require("transformers", "text").AutoConfig.from_pretrained(files.name, **source)
    network, report = _model_class(config).from_pretrained(
        files.name, dtype=torch.float32, attn_implementation="eager", output_loading_info=True, **source
    )
    check_weights(files.name, report)
    return _without_pooler(network)


def _without_pooler(network: Any) -> nn.Module:
    """BERT's own pooler has no part in a sentence embedding, and many checkpoints lack its weights."""
    if hasattr(network, "pooler"):
        network.pooler = None
    network.config.use_cache = False
    return network


def _load_tokenizer(files: BackboneFiles, folder: str, network: Any) -> Tokenizer:
    loaded = require("transformers", "text").AutoTokenizer.from_pretrained(
        files.name, subfolder=folder, trust_remote_code=False
    )
    if len(loaded) <= len(loaded.all_special_ids):  # transformers makes up an empty one
        raise InputError(f"the backbone {files.name!r} has no tokenizer; save it in the same folder")
    backend, settings = loaded.backend_tokenizer, files.json(folder, "sentence_bert_config.json")
    if settings.get("do_lower_case"):
        normalizers = require("tokenizers", "text").normalizers
        steps = [normalizers.Lowercase(), *filter(None, [backend.normalizer])]
        backend.normalizer = normalizers.Sequence(steps)
    positions = getattr(network.config, "max_position_embeddings", MOST_TOKENS)
    if hasattr(getattr(network, "embeddings", None), "padding_idx"):  # RoBERTa counts positions from there
        positions -= network.embeddings.padding_idx + 1
    max_tokens = min(settings.get("max_seq_length") or loaded.model_max_length, positions, MOST_TOKENS)
    whole = files.json("config_sentence_transformers.json")
    prompt = (whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or ""
    return Tokenizer(Tokenizer.pack(backend.to_str()), max_tokens, prompt, loaded.unk_token_id)


def _pooling_names(settings: dict[str, Any]) -> list[str]:
    switched = [name for name in POOLINGS if settings.get(f"pooling_mode_{_SWITCHES.get(name, name)}")]
    names = settings.get("pooling_mode") or switched or "mean"
    return [names] if isinstance(names, str) else names


def _head_step(files: BackboneFiles, kind: str, folder: str) -> dict[str, Any]:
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
