"""Names a backbone with its settings, without loading it."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
from pathlib import Path

from slugify import slugify

from lvad_ops.backbones.members import members_of
from lvad_ops.errors import InputError
from lvad_ops.images.decode import DECODER_VERSION
from lvad_ops.settings import FeatureSettings


def cache_key(settings: FeatureSettings) -> str:
    """The name of a feature cache. It changes with every setting that changes a vector."""
    is_tagged = all("." in member.backbone for member in members_of(settings))
    shaping = {
        "backbone": settings.backbone,
        "weights": settings.weights and file_digest(settings.weights),
        # Without a tag, timm picks the weights, and its choice changes between releases.
        "timm": None if is_tagged else importlib.metadata.version("timm"),
        "image_size": settings.image_size,
        "precision": settings.precision,
        "decoder": DECODER_VERSION,
    }
    digest = hashlib.sha256(json.dumps(shaping).encode()).hexdigest()
    return f"{slugify(settings.backbone, max_length=40)}-{digest[:16]}"


def file_digest(weights: Path) -> str:
    """The SHA-256 of a weights file."""
    try:
        with weights.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read the weights file {weights}: {error.strerror}.") from error
