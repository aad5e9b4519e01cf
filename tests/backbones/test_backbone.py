import os
import socket
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
import skimage.data
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import save_file

from lvad_ops.backbones import backbone as tuning
from lvad_ops.backbones import quantization, resnet
from lvad_ops.backbones.backbone import Backbone, weights_digest
from lvad_ops.backbones.fusion import FusedConv, fuse
from lvad_ops.backbones.hardware import has_onednn
from lvad_ops.backbones.weights import load_model
from lvad_ops.errors import InputError
from lvad_ops.settings import FeatureSettings
from tests.pictures import red, scene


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

    actual = torch.from_numpy(embed(Backbone(FeatureSettings(precision=precision)), photos))

    assert torch.cosine_similarity(actual, expected).min() >= cosine


@pytest.mark.skipif(not has_onednn(torch.device("cpu")), reason="needs an x86 processor")
def test_a_worker_without_int8_instructions_gives_the_same_features(monkeypatch):
    settings, images = (
        FeatureSettings(preset="fast", precision="int8"),
        [scene(n) for n in range(9)],
    )
    native = embed(Backbone(settings), images)
    np.testing.assert_array_equal(embed(Backbone(settings), images[3:4]), native[3:4])

    monkeypatch.setattr(quantization, "has_onednn", lambda _: False)
    emulated = embed(Backbone(settings), images)

    assert native.shape == (9, 512)
    assert torch.cosine_similarity(*map(torch.from_numpy, (native, emulated))).min() > 0.999


LARGEST_SUM = """
import torch
from lvad_ops.backbones.fusion import FusedConv
from lvad_ops.backbones.quantization import Grid, Int8Conv

conv = torch.nn.Conv2d(64, 16, 1, bias=False)
torch.nn.init.ones_(conv.weight)
layer = Int8Conv(FusedConv(conv, relu=False), made=Grid(64 * 255 / 200, 0), given=Grid(1.0, 0))
print(layer(torch.full((1, 64, 4, 4), 255, dtype=torch.uint8)).unique().tolist())
"""


def test_the_largest_sum_of_bytes_does_not_saturate_without_vnni():
    # oneDNN reads this once in a process.
    older = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}

    printed = subprocess.check_output([sys.executable, "-c", LARGEST_SUM], env=older, text=True)

    assert printed.strip() == "[200]"


def equip(monkeypatch, *native):
    monkeypatch.setattr(tuning, "has_onednn", lambda _: "int8" in native)
    monkeypatch.setattr(tuning, "has_bfloat16", lambda _: "bfloat16" in native)


@pytest.mark.parametrize(
    ("native", "disagreeing", "chosen"),
    [
        (["int8", "bfloat16"], [], "int8"),
        (["bfloat16"], [], "bfloat16"),
        ([], [], "float32"),
        (["int8", "bfloat16"], ["int8"], "bfloat16"),
        (["bfloat16"], ["bfloat16", "float32"], "float32"),
    ],
)
def test_auto_takes_the_fastest_precision_that_is_native_and_agrees(
    monkeypatch, native, disagreeing, chosen
):
    equip(monkeypatch, *native)
    for precision in disagreeing:
        monkeypatch.setitem(tuning.MIN_AGREEMENT, precision, 2)

    backbone = Backbone(FeatureSettings(preset="fast"))

    assert backbone.precision == chosen
    assert embed(backbone, [scene(0)]).shape == (1, 512)


def test_auto_never_puts_a_users_own_weights_in_int8(monkeypatch, tmp_path):
    equip(monkeypatch, "int8")
    weights = tmp_path / "own.safetensors"
    save_file(timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict(), weights)

    assert Backbone(FeatureSettings(preset="fast", weights=weights)).precision == "float32"


def test_a_fault_while_running_int8_is_not_blamed_on_its_accuracy(monkeypatch):
    def run_out(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(quantization.Int8Conv, "forward", run_out)

    with pytest.raises(torch.OutOfMemoryError):
        Backbone(FeatureSettings(preset="fast", precision="int8"))


@given(st.integers(1, 9), st.integers(1, 9))
def test_pooling_bytes_equals_max_pooling(height, width):
    generator = torch.Generator().manual_seed(height)
    pixels = torch.randint(256, (2, 3, height, width), dtype=torch.uint8, generator=generator)

    assert torch.equal(quantization.BytePool()(pixels), torch.max_pool2d(pixels.float(), 3, 2, 1))


@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet"])
def test_int8_is_refused_for_what_is_no_plain_resnet(tmp_path, name):
    save_file(timm.create_model(name).state_dict(), tmp_path / "weights.safetensors")

    with pytest.raises(InputError, match="plain ResNets"):
        Backbone(
            FeatureSettings(
                backbone=name, weights=tmp_path / "weights.safetensors", precision="int8"
            )
        )


@pytest.mark.parametrize(
    ("preset", "backbone"),
    [("fast", "resnet18.tv_in1k"), ("accurate", "vit_small_patch14_dinov2.lvd142m")],
)
def test_a_preset_names_published_weights_and_gives_way_to_what_is_set(preset, backbone):
    settings = FeatureSettings(preset=preset, image_size=112)

    assert (settings.backbone, settings.image_size) == (backbone, 112)
    assert settings.backbone in timm.list_pretrained()


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_byobnet", "test_vit"])
def test_fusing_changes_no_feature(name):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=0)
    batch = torch.randn(4, 3, 160, 160)
    for parameter in model.requires_grad_(False).parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    model(batch)  # gives the batch norms statistics worth folding
    expected = model.eval()(batch)

    fused = fuse(model, torch.device("cpu"), torch.float32)

    torch.testing.assert_close(fused(batch), expected, atol=1e-3, rtol=1e-3)
    if name == "test_resnet" and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        kinds = {type(module) for module in fused.modules()}
        assert FusedConv in kinds
        assert torch.nn.BatchNorm2d not in kinds


def test_an_images_vector_does_not_depend_on_its_company(tiny):
    backbone, images = Backbone(FeatureSettings(**tiny)), [red(seed) for seed in range(11)]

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


@pytest.mark.parametrize("name", resnet.ARCHITECTURES)
def test_the_default_resnets_equal_timms(name):
    theirs, batch = load_model(name, None), torch.randn(2, 3, 97, 64)

    ours = resnet.load_cached_resnet(name)

    assert weights_digest(ours) == weights_digest(theirs)
    assert resnet.PREPROCESSING.items() <= timm.data.resolve_model_data_config(theirs).items()
    assert torch.equal(ours(batch), theirs(batch))


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_features_are_the_same_before_and_after_the_weights_are_cached(monkeypatch, precision):
    settings = FeatureSettings(preset="fast", precision=precision)
    with monkeypatch.context() as patch:
        patch.setattr(resnet, "cached_weights", lambda _: None)
        from_timm = embed(Backbone(settings), [scene(0)])

    np.testing.assert_array_equal(embed(Backbone(settings), [scene(0)]), from_timm)


SLOW_IMPORTS = """
import sys
from lvad_ops.backbones.backbone import Backbone, FeatureSettings

Backbone(FeatureSettings(preset="fast"))
print(*{"timm", "torchvision", "torch._dynamo"} & set(sys.modules))
"""


def test_a_default_backbone_loads_without_timm_and_torchs_compiler():
    load_model("resnet18.tv_in1k", None)

    assert subprocess.check_output([sys.executable, "-c", SLOW_IMPORTS], text=True).split() == []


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
