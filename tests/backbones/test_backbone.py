import os
import socket
import subprocess
import sys

import huggingface_hub
import numpy as np
import onnx
import pytest
import skimage.data
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from lvad_ops.backbones import conversion, devices, onnx_runtime, torch_runtime
from lvad_ops.backbones.backbone import Backbone
from lvad_ops.backbones.members import members_of
from lvad_ops.backbones.weights import load_model
from lvad_ops.errors import InputError, Unavailable
from lvad_ops.settings import DINOV2, JOINED, RESNET, FeatureSettings
from tests.pictures import put, red, scene


def embed(backbone, images):
    return np.stack([v for _, v in backbone.embed((None, backbone.prepare(i)) for i in images)])


@pytest.mark.parametrize(("precision", "cosine"), [("bfloat16", 0.999), ("int8", 0.99)])
def test_features_agree_with_plain_float32_timm(precision, cosine):
    # Not among those that set int8's ranges.
    photos = [
        Image.fromarray(photo()) for photo in (skimage.data.retina, skimage.data.hubble_deep_field)
    ]
    model = timm.create_model("resnet50.tv_in1k", pretrained=True, num_classes=0).eval()
    config = {**timm.data.resolve_model_data_config(model), "crop_pct": 1, "crop_mode": "squash"}
    prepare = timm.data.create_transform(**config)
    with torch.inference_mode():
        expected = model(torch.stack([prepare(photo) for photo in photos]))

    settings = FeatureSettings(backbone=RESNET, precision=precision)
    actual = torch.from_numpy(embed(Backbone(settings), photos))

    assert torch.cosine_similarity(actual, expected).min() >= cosine


def test_the_joined_features_are_those_of_both_networks_in_plain_timm():
    photo = Image.fromarray(skimage.data.retina())

    def load(name, side, **options):
        model = timm.create_model(name, pretrained=True, num_classes=0).eval()
        if options:
            model.set_input_size(**options)
        config = timm.data.resolve_model_data_config(model)
        config.update(input_size=(3, side, side), crop_pct=1, crop_mode="squash")
        return model, timm.data.create_transform(**config)(photo)[None]

    with torch.inference_mode():
        (resnet, pixels), (dino, frame) = load(RESNET, 128), load(DINOV2, 112, img_size=(112, 112))
        (before_last,) = dino.get_intermediate_layers(frame, [10], norm=True)
        expected = [resnet(pixels)[0], dino(frame)[0], before_last[0].mean(dim=0)]

    (vector,) = embed(Backbone(FeatureSettings(image_size=112)), [photo])

    parts = np.split(vector, [2048, 2048 + 384])
    assert [np.abs(part).sum() for part in parts] == pytest.approx([55, 35, 10], rel=1e-3)
    assert all(np.corrcoef(a, b)[0, 1] > 0.97 for a, b in zip(parts, expected, strict=True))


@pytest.mark.parametrize(
    ("given", "backbone"),
    [({}, RESNET), ({"backbone": JOINED}, RESNET), ({"preset": "accurate"}, DINOV2)],
)
def test_a_weights_file_is_for_one_network(given, backbone):
    assert FeatureSettings(weights="file.safetensors", **given).backbone == backbone


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty folder for converted models, in place of this machine's."""
    monkeypatch.setenv(onnx_runtime.CACHE_VARIABLE, str(tmp_path / "converted"))
    return tmp_path / "converted"


def test_no_sum_of_two_products_can_overflow_16_bits(cache, tiny):
    # A processor without VNNI would saturate, and give other features than one with it.
    Backbone(FeatureSettings(**tiny, precision="int8"))

    (file,) = cache.glob("*.onnx")
    tensors = map(onnx.numpy_helper.to_array, onnx.load(file).graph.initializer)
    largest = max(np.abs(tensor).max() for tensor in tensors if tensor.dtype == np.int8)
    assert 0 < 2 * 255 * int(largest) < 2**15


def test_auto_is_int8_unless_that_disagrees_with_torch(cache, tiny, monkeypatch):
    assert Backbone(FeatureSettings(**tiny)).precision == "float32"
    monkeypatch.setitem(conversion.MIN_AGREEMENT, "int8", 2)

    assert Backbone(FeatureSettings(preset="fast")).precision == "float32"
    with pytest.raises(InputError, match="loses too much in int8"):
        Backbone(FeatureSettings(**tiny, precision="int8"))


def test_a_model_is_converted_once_and_again_if_its_file_is_damaged(cache, tiny, monkeypatch):
    settings, conversions, convert = FeatureSettings(**tiny), [], conversion.convert
    monkeypatch.setattr(conversion, "convert", lambda s: conversions.append(s) or convert(s))
    first = embed(Backbone(settings), [red(0)])
    np.testing.assert_array_equal(embed(Backbone(settings), [red(0)]), first)
    assert len(conversions) == 1

    (file,) = cache.glob("*.onnx")
    file.write_bytes(file.read_bytes()[:100])

    np.testing.assert_array_equal(embed(Backbone(settings), [red(0)]), first)
    assert len(conversions) == 2


def test_a_model_runs_although_it_cannot_be_kept_or_converted(cache, tiny, monkeypatch):
    cache.write_text("a file, where the folder should be")
    converted = embed(Backbone(FeatureSettings(**tiny)), [red(0)])
    monkeypatch.setattr(torch.onnx, "export", lambda *_, **__: 1 / 0)

    in_torch = embed(Backbone(FeatureSettings(**tiny)), [red(0)])

    np.testing.assert_allclose(in_torch, converted, rtol=1e-3, atol=1e-5)
    with pytest.raises(InputError, match="cannot be converted"):
        Backbone(FeatureSettings(**tiny, precision="int8"))


def test_a_device_that_is_not_there_is_refused(tiny, monkeypatch):
    monkeypatch.setattr(devices, "count_gpus", lambda: 1)

    assert [*map(devices.resolve_device, ["auto", "cuda", "cpu"])] == ["cuda:0", "cuda:0", "cpu"]
    for precision in ("auto", "int8"):
        with pytest.raises(InputError, match="cuda:1 is not there"):
            Backbone(FeatureSettings(**tiny, device="cuda:1", precision=precision))
    with pytest.raises(ValueError, match="Use auto, cpu, cuda"):
        FeatureSettings(device="gpu")


def test_a_gpu_that_int8_leaves_idle_is_pointed_out(tiny, monkeypatch, caplog):
    monkeypatch.setattr(devices, "count_gpus", lambda: 1)

    assert Backbone(FeatureSettings(**tiny, precision="int8")).precision == "int8"
    assert "the processor is used" in caplog.text


def test_a_gpus_fault_is_reported_as_one_and_claims_no_cache(audit, source, tmp_path, monkeypatch):
    def fail(_):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(devices, "count_gpus", lambda: 1)
    monkeypatch.setattr(torch_runtime, "has_bfloat16", fail)

    with pytest.raises(Unavailable, match=r"The GPU failed: .*no kernel image.*--device cpu"):
        audit(put(source, {"1.png": red(0)}))
    assert not list(tmp_path.rglob("extractor.json"))
    assert audit(source, device="cpu").summary.embedded == 1


def test_auto_never_puts_a_users_own_weights_in_int8(cache, tmp_path):
    weights = tmp_path / "own.safetensors"
    save_file(timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict(), weights)

    assert Backbone(FeatureSettings(preset="fast", weights=weights)).precision == "float32"


@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet", "test_convnext"])
def test_other_architectures_run_in_onnx_runtime_as_in_torch(cache, tmp_path, name):
    torch.manual_seed(0)
    save_file(timm.create_model(name).state_dict(), weights := tmp_path / "weights.safetensors")
    settings = FeatureSettings(backbone=name, weights=weights)
    backbone, images = Backbone(settings), [scene(0), scene(1)]

    expected = torch_runtime.TorchRuntime(settings, "cpu").embed(
        [backbone.prepare(i)[0] for i in images]
    )

    assert list(cache.glob("*.onnx"))
    np.testing.assert_allclose(embed(backbone, images), expected, rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize(
    ("preset", "backbone"),
    [("fast", "resnet18.tv_in1k"), ("accurate", JOINED)],
)
def test_a_preset_names_published_weights_and_gives_way_to_what_is_set(preset, backbone):
    settings = FeatureSettings(preset=preset, image_size=112)

    assert (settings.backbone, settings.image_size) == (backbone, 112)
    assert {member.backbone for member in members_of(settings)} <= set(timm.list_pretrained())


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_an_images_vector_does_not_depend_on_its_company(tiny, precision):
    backbone = Backbone(FeatureSettings(**tiny, precision=precision))
    images = [red(seed) for seed in range(11)]

    together = embed(backbone, images)

    np.testing.assert_array_equal(embed(backbone, images[::-1])[::-1], together)
    np.testing.assert_array_equal(embed(backbone, images[3:4]), together[3:4])


def test_a_transformer_takes_another_input_size(tmp_path):
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "vit.safetensors")
    settings = FeatureSettings(
        backbone="test_vit", weights=tmp_path / "vit.safetensors", image_size=64
    )

    assert embed(Backbone(settings), [red(0)]).shape == (1, 64)


@pytest.mark.parametrize(("saved", "named"), [("resnet18", "resnet34"), ("resnet34", "resnet18")])
def test_weights_of_another_architecture_are_refused(tmp_path, saved, named):
    torch.save(timm.create_model(saved).state_dict(), tmp_path / "other.pth")

    with pytest.raises(InputError, match=f"does not hold weights for {named}"):
        Backbone(FeatureSettings(backbone=named, weights=tmp_path / "other.pth"))


LATER_TASK = """
import sys
from lvad_ops.audits.steps import extract
from lvad_ops.backbones.backbone import Backbone, FeatureSettings

print(Backbone(FeatureSettings(preset="fast")).precision, *{"timm", "torch"} & set(sys.modules))
"""


def test_a_later_task_imports_no_torch_and_leaves_no_telemetry(tmp_path):
    Backbone(FeatureSettings(preset="fast"))
    env = {k: v for k, v in os.environ.items() if not k.startswith(("ORT_", "XDG_"))}
    env |= {"HOME": str(tmp_path), onnx_runtime.CACHE_VARIABLE: str(onnx_runtime.cache_folder())}

    printed = subprocess.check_output([sys.executable, "-c", LATER_TASK], env=env, text=True)

    assert printed.split() == ["int8"]
    # With telemetry on, ONNX Runtime keeps a device id and its events in the home.
    assert not list(tmp_path.iterdir())


def test_cached_weights_are_loaded_without_a_request_to_the_hub(monkeypatch):
    published = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0)
    # A connection that the download left open would hide a request.
    huggingface_hub.close_session()
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("The hub was asked."))

    loaded = load_model("resnet18.tv_in1k", None)

    torch.testing.assert_close(loaded.state_dict(), published.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["resnet5000", "resnet50.no_such_tag"])
def test_an_unknown_backbone_is_refused(name):
    with pytest.raises(InputError, match="--weights"):
        Backbone(FeatureSettings(backbone=name))
