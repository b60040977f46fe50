"""Pictures, and a backbone, for tests."""

import base64
import io
import struct
import zlib

import numpy as np
import pytest
import torch

Image = pytest.importorskip("PIL.Image", reason="needs the images extra")

PICTURE = np.random.default_rng(0).integers(0, 256, (6, 10, 3), dtype=np.uint8)


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, format, **options)
    return buffer.getvalue()


def text(content):
    return base64.b64encode(content).decode()


def png_claiming(width, height):
    content = encoded(PICTURE)
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def spots(count, seed=0, size=(16, 16)):
    """A soft, bright spot somewhere near the middle."""
    random = np.random.default_rng(seed)
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in size), indexing="ij")
    centre_y, centre_x, width = random.uniform(-0.25, 0.25, (3, count, 1, 1))
    light = np.exp(-((y - centre_y) ** 2 + (x - centre_x) ** 2) / (0.3 + width / 3))
    return (20 + 200 * light + random.normal(0, 3, light.shape)).clip(0, 255).astype(np.uint8)


def saved(network, config, folder):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network(config).save_pretrained(folder)
    return str(folder)


def tiny_backbone(home):
    transformers = pytest.importorskip("transformers", reason="needs the images extra")
    size = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 112}
    config = transformers.Dinov2Config(**size, patch_size=28, initializer_range=0.3)
    return saved(transformers.Dinov2Model, config, home / "backbone")


def panels(count, seed=0, size=(48, 64)):
    """Brushed metal: fine streaks across a plain grey."""
    random = np.random.default_rng(seed)
    streaks = random.normal(0, 4, (count, size[0], 1)) + random.normal(0, 2, (count, *size))
    return (150 + streaks).clip(0, 255).astype(np.uint8)


def stained(panel, y, x, side=6):
    """With a black square whose middle is at `y`, `x`."""
    panel = panel.copy()
    panel[y - side // 2 : y + side // 2, x - side // 2 : x + side // 2] = 0
    return panel


def tiny_patch_backbone(home):
    """Its weights are small, so a patch's features say little but what the patch itself holds."""
    transformers = pytest.importorskip("transformers", reason="needs the images extra")
    size = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32}
    return saved(transformers.Dinov2Model, transformers.Dinov2Config(**size, patch_size=8), home / "backbone")
