"""A backbone scales pixels as its own image processor does."""

import json

import numpy as np
import pytest
import torch

from flowgauge import InputError
from flowgauge.models.image.backbone import load_backbone
from tests.pictures import PICTURE

transformers = pytest.importorskip("transformers", reason="needs the images extra")

OWN = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.6, 0.5, 0.4]}
UNRESIZED = {"do_resize": False, "do_center_crop": False}


@pytest.fixture
def folder(tmp_path):
    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=2, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    return tmp_path


def scaled(folder):
    """The picture as the backbone's network would get it, before resizing."""
    return load_backbone(str(folder)).planes(torch.tensor(PICTURE)[None])[0]


def assert_scaled_as_by(processor, folder):
    np.testing.assert_allclose(scaled(folder), processor(PICTURE)["pixel_values"][0], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Bit", OWN),
        ("Bit", {"image_mean": 0.0, "image_std": 0.5}),
        ("Bit", OWN | {"do_normalize": False}),
        ("Bit", {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 40]}),
        ("Bit", {"do_rescale": False, "do_normalize": False}),
        ("Bit", OWN | {"rescale_factor": 1 / 127.5}),
        ("EfficientNet", OWN | {"rescale_factor": 1 / 127.5, "rescale_offset": True, "include_top": True}),
        ("MobileViT", {"do_flip_channel_order": False}),
        ("MobileViT", {}),
    ],
)
def test_each_setting_of_the_image_processor_holds(kind, settings, folder):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings, **UNRESIZED)
    processor.save_pretrained(folder)
    assert_scaled_as_by(processor, folder)


def test_a_processors_nested_settings_come_before_an_older_file(folder):
    transformers.CLIPImageProcessor().save_pretrained(folder)
    processor = transformers.CLIPImageProcessor(**OWN, **UNRESIZED)
    transformers.CLIPProcessor(processor, transformers.CLIPTokenizer()).save_pretrained(folder)
    assert "image_processor" in json.loads((folder / "processor_config.json").read_text())
    assert_scaled_as_by(processor, folder)


def test_only_a_folder_without_settings_gets_imagenets(folder):
    imagenet = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    assert_scaled_as_by(transformers.BitImageProcessor(**imagenet, **UNRESIZED), folder)
    (folder / "processor_config.json").write_text("{cut short")
    with pytest.raises(InputError, match="cannot be loaded from the folder"):
        scaled(folder)
