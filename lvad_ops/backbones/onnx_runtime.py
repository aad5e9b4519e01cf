"""Runs a backbone on the processor with ONNX Runtime. Each machine converts it once."""

from __future__ import annotations

import logging
import os
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from lvad_ops.backbones.identity import cache_key
from lvad_ops.backbones.members import Member
from lvad_ops.backbones.runtime import About, Vectors
from lvad_ops.cores import usable_cores
from lvad_ops.errors import InputError, LvadOpsError
from lvad_ops.images.frames import Pixels
from lvad_ops.progress import Progress
from lvad_ops.settings import FeatureSettings
from lvad_ops.storage.folder import Folder

# Without this, importing the library makes a device id, and starts to send usage events.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

log = logging.getLogger(__name__)

CACHE_VARIABLE = "LVAD_OPS_CACHE"
# Part of a converted file's name: raise it when the same settings would give another file.
CONVERSION_VERSION = 1
INPUT, ABOUT = "image", "lvad_ops"
OPSET = 18

_ONLY_FATAL = 4


class NotConvertible(InputError):
    """ONNX cannot express a model, or gives other features than torch."""


class TooLossy(InputError):
    """A model's features change too much in int8."""


def open_session(graph: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    """Load a graph for the processor. A frame for each core is faster than all cores on one."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, _ONLY_FATAL
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxRuntime:
    # More would not fit the processor's cache.
    batch_size = 4

    def __init__(self, model: bytes) -> None:
        self._session = open_session(model)
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.about = About.model_validate_json(metadata[ABOUT])
        self._takes_batches = self._session.get_inputs()[0].shape[0] != 1

    def threads(self) -> int:
        return usable_cores()

    def embed(self, frames: list[Pixels]) -> Vectors:
        batches = [np.stack(frames)] if self._takes_batches else [frame[None] for frame in frames]
        return np.concatenate([self._session.run(None, {INPUT: batch})[0] for batch in batches])


def load_converted(settings: FeatureSettings) -> OnnxRuntime:
    """Load the backbone in float32 or int8, as `settings` say, and first convert it if need be."""
    role = "-member" if isinstance(settings, Member) else ""
    file = cache_folder() / f"{cache_key(settings)}{role}-{CONVERSION_VERSION}.onnx"
    if runtime := _load(file):
        return runtime
    with ExitStack() as stack:
        # A read-only cache only costs time, as each process then converts for itself.
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(file.with_suffix(".lock")))
        if runtime := _load(file):
            return runtime
        Progress(f"Converting {settings.backbone} for this machine")
        from lvad_ops.backbones.conversion import convert

        model = convert(settings)
        try:
            Folder.at(file.parent).write(file.name, model)
        except (LvadOpsError, OSError) as error:
            log.warning(
                "The converted model is not kept, so each run converts it again. Set %s to a "
                "folder that can be written to. (%s)",
                CACHE_VARIABLE,
                error,
            )
    return OnnxRuntime(model)


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "lvad-ops")
    return Path(os.environ.get(CACHE_VARIABLE) or usual).expanduser()


def _load(file: Path) -> OnnxRuntime | None:
    """Return None for a file that is missing or damaged, or that this ONNX Runtime cannot read."""
    try:
        return OnnxRuntime(file.read_bytes())
    except MemoryError:
        raise
    except Exception:
        # ONNX Runtime's errors have no base class of their own.
        return None
