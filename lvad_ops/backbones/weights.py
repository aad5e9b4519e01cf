"""Loads a timm model with trained weights, or fails: no layer is ever left random."""

from __future__ import annotations

from pathlib import Path

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import nn

from lvad_ops.errors import InputError, Unavailable

_USE_A_FILE = "give a local file with --weights FILE, or `weights=` in the settings"


def load_model(name: str, weights: Path | None) -> nn.Module:
    """Load a timm model for evaluation, without its classifier, from `weights` or the hub."""
    from_elsewhere = ":" in name  # such as hf-hub:owner/model
    if not from_elsewhere and not timm.is_model(name):
        raise InputError(
            f"timm has no model named {name!r}. To use your own weights, name "
            f"their architecture as the backbone and {_USE_A_FILE}."
        )
    model = _from_file(name, weights) if weights else _published(name, from_elsewhere)
    return model.eval().requires_grad_(False)


def _published(name: str, from_elsewhere: bool) -> nn.Module:
    if not from_elsewhere:
        tagged = timm.list_pretrained(name if "." in name else f"{name}.*")
        if not tagged:
            raise InputError(f"timm has no published weights for {name!r}: {_USE_A_FILE}.")
    source = None if from_elsewhere else _cached_source(name)
    try:
        return timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=source, num_classes=0
        )
    except Exception as error:
        # The hub's client raises the types of whichever HTTP library it uses.
        raise Unavailable(
            f"The weights of {name} are not cached and could not be downloaded "
            f"({type(error).__name__}). Connect to huggingface.co once, or {_USE_A_FILE}."
        ) from error


def _cached_source(name: str) -> dict[str, object] | None:
    """The options that make timm load a model's weights from the hub's cache, if they are there.

    timm would otherwise ask the hub for a newer file each time, and wait if the network is down.
    """
    config = timm.models.get_pretrained_cfg(name)
    if config is None or not config.hf_hub_id or config.hf_hub_filename:
        return None
    file = _cached_weights(config.hf_hub_id)
    # `custom_load` describes the format of the authors' original file, not of the hub's copy.
    return {"file": file, "custom_load": False} if file else None


def _cached_weights(model_id: str) -> str | None:
    """The path of the safetensors file of `owner/model[@revision]`, if it has been downloaded."""
    repository, _, revision = model_id.partition("@")
    file = try_to_load_from_cache(repository, "model.safetensors", revision=revision or None)
    return file if isinstance(file, str) else None


def _from_file(name: str, weights: Path) -> nn.Module:
    # timm's own loader is lenient when the classifier is dropped, and would leave layers random.
    try:
        model = timm.create_model(name, pretrained=False, num_classes=0)
        state: dict[str, torch.Tensor] = timm.models.load_state_dict(str(weights))
        missing, surplus = model.load_state_dict(state, strict=False)
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{weights} does not hold weights for {name}: {cause}") from error
    # A deeper model of the same family has every layer of this one, and more.
    trunk = {key.partition(".")[0] for key in model.state_dict()} - {"head"}
    misfits = missing + [key for key in surplus if key.partition(".")[0] in trunk]
    if misfits:
        raise InputError(
            f"{weights} does not hold weights for {name}: {len(misfits)} tensors do not match, "
            f"such as {misfits[0]}. Name the file's own architecture as the backbone."
        )
    return model
