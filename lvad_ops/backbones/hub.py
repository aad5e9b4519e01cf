"""Finds published weights on this machine, without a request to the Hugging Face hub."""

from __future__ import annotations

from huggingface_hub import try_to_load_from_cache


def cached_weights(model_id: str) -> str | None:
    """The path of the safetensors file of `owner/model[@revision]`, if it has been downloaded."""
    repository, _, revision = model_id.partition("@")
    file = try_to_load_from_cache(repository, "model.safetensors", revision=revision or None)
    return file if isinstance(file, str) else None
