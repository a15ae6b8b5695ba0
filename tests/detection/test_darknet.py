import struct

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from detection.detectors.base import fit
from detection.detectors.convolve import convolve
from detection.detectors.darknet import Darknet
from detection.detectors.loading import COCO_80, from_darknet, load_detector, to_darknet
from detection.detectors.spec import DetectorSpec
from detection.detectors.yolo import Yolo
from detection.errors import DetectionError


def conv(filters, size, stride=1):
    shape = f"filters={filters}\nsize={size}\nstride={stride}\npad=1"
    return f"[convolutional]\nbatch_normalize=1\n{shape}\nactivation=leaky\n"


def head(mask, classes):
    anchors = "10,13, 16,30, 33,23, 30,61, 62,45, 59,119, 116,90, 156,198, 373,326"
    last = f"[convolutional]\nsize=1\npad=1\nfilters={3 * (5 + classes)}\nactivation=linear\n"
    return f"{last}[yolo]\nmask={mask}\nanchors={anchors}\nclasses={classes}\nignore_thresh=.7\n"


def full_yolov3():
    cfg = "[net]\n" + conv(32, 3)
    for filters, blocks in [(64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)]:
        cfg += conv(filters, 3, 2) + blocks * (conv(filters // 2, 1) + conv(filters, 3) + "[shortcut]\nfrom=-3\n")
    for filters, mask, skip in [(512, "6,7,8", None), (256, "3,4,5", 61), (128, "0,1,2", 36)]:
        if skip:
            cfg += f"[route]\nlayers=-4\n{conv(filters, 1)}[upsample]\nstride=2\n[route]\nlayers=-1, {skip}\n"
        cfg += 3 * (conv(filters, 1) + conv(2 * filters, 3)) + head(mask, 80)
    return cfg


# As YOLOv3-tiny: no residuals, and a pool of even size and stride 1.
TINY = f"[net]\nwidth=32\n{conv(4, 3, 2)}[maxpool]\nsize=2\nstride=2\n[maxpool]\nsize=2\nstride=1\n{conv(6, 3)}"
TINY += head("0,1,2", 1)


def random_weights(cfg):
    size = len(Darknet(cfg).write_weights()) - 20
    return (
        struct.pack("<3iq", 0, 2, 0, 0) + np.random.default_rng(0).uniform(0.01, 0.2, size // 4).astype("<f4").tobytes()
    )


def test_full_size_yolov3_has_the_size_of_its_published_weights_and_three_heads():
    yolo = Yolo(DetectorSpec(family="yolo", architecture=full_yolov3(), classes=tuple(COCO_80))).eval()
    numbers = sum(tensor.numel() for name, tensor in yolo.state_dict().items() if "num_batches" not in name)
    assert 20 + 4 * numbers == 248_007_048
    with torch.no_grad():
        encoded = yolo.encode(np.zeros((40, 64, 3), np.uint8))
        assert [tuple(x.shape[1:]) for x in encoded.maps] == [(256, 8, 8), (512, 4, 4), (1024, 2, 2)]
        assert len(yolo.candidates(encoded)[0]) == 3 * (64 + 16 + 4)
        assert yolo.box_features(encoded, torch.tensor([[0.0, 0, 9, 9]])).shape == (1, 1024 + 512 + 256)


def test_weights_and_input_size_survive_being_written_back():
    weights = random_weights(TINY)
    cfg, written = to_darknet(from_darknet(TINY, weights, None, "car").used_for(None, 98))
    assert written == weights
    assert "width=100\n" in cfg and "width=32" not in cfg
    spec = from_darknet(cfg, written, ["car"], "person").spec
    assert (spec.size, spec.label, spec.tuned) == (98, "car", True)


def test_a_header_from_before_version_two_is_four_bytes_shorter():
    weights = random_weights(TINY)
    old = from_darknet(TINY, struct.pack("<4i", 0, 1, 0, 7) + weights[20:], None, "person")
    assert to_darknet(old)[1] == weights


def test_a_cfg_as_people_save_it_is_the_same_network():
    typed = "; mine\n" + TINY.replace("=", " = ").replace("\n", "  # note\r\n\r\n").replace("[yolo]", "[YOLO]")
    image = np.random.default_rng(0).integers(0, 255, (30, 50, 3), np.uint8)
    clean, other = (
        load_detector(from_darknet(cfg, random_weights(TINY), None, "person").used_for(None, 50)).detect(image, 0.1)
        for cfg in (TINY, typed)
    )
    assert len(clean) and np.array_equal(clean.boxes, other.boxes)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[net]", "[reorg]", "starts with a .net."),
        ("[maxpool]", "[reorg]", r"\[reorg\] at line 10 .* not a layer"),
        ("leaky", "selu", "activation `selu`"),
        ("filters=4", "filters=four", "not a number"),
        ("filters=4", "filters=inf", "not a number"),
        ("filters=4", "filters=-4", "line 3"),
        ("filters=4", "filters=900000000", "more than"),
        ("stride=2", "stride=0", "line 3"),
        ("filters=18", "filters=21", "18 filters"),
        ("classes=1", "classes=1\nnew_coords=1", "new_coords"),
        ("mask=0", "mask=9", "missing anchor"),
        ("[maxpool]\nsize=2\nstride=1", "[route]\nlayers=5", "no earlier layer"),
        ("pad=1", "pad=0", "is `pad=1` missing"),
        ("size=2\nstride=1", "size=900000\nstride=1", "size of 900000"),
        ("stride=2", "stride=2000000", "do not fit"),
        ("[maxpool]\nsize=2\nstride=1", "[upsample]\nstride=-2", "do not fit"),
        ("[maxpool]\nsize=2\nstride=1", "[upsample]\nscale=.1", "uses `scale`"),
        ("[maxpool]\nsize=2\nstride=1", "[route]\nlayers=-1\ngroup_id=1", "group_id"),
        ("classes=1", "classes=2000000000", "from 1 to 100,000 classes"),
        ("anchors=10", "anchors=-10", "anchor with no size"),
        ("ignore_thresh=.7", "[route]\nlayers=-2", "feeds a later layer"),
        ("[yolo]", "[region]", "YOLOv2"),
        ("filters=6", "filters=7", "belongs to another cfg"),
    ],
)
def test_a_wrong_cfg_is_refused_with_its_cause(old, new, message):
    with pytest.raises(DetectionError, match=message):
        from_darknet(TINY.replace(old, new, 1), random_weights(TINY), None, "person")


def test_diverged_weights_are_refused():
    with pytest.raises(DetectionError, match="NaN"):
        from_darknet(TINY, random_weights(TINY)[:-4] + struct.pack("<f", np.nan), None, "person")


@pytest.mark.parametrize(("size", "groups"), [(1, 1), (5, 8), (3, 8)])
def test_the_fast_convolutions_give_torchs_values_and_gradients(size, groups):
    torch.manual_seed(0)
    layer = nn.Conv2d(8, 8, size, padding=size // 2, groups=groups)
    x = torch.randn(1, 8, 6, 9).contiguous(memory_format=torch.channels_last).requires_grad_()
    ours, torchs = (
        (y, *torch.autograd.grad(y.square().sum(), [x, layer.weight, layer.bias]))
        for y in (convolve(x, layer, layer.weight, layer.bias), layer(x))
    )
    torch.testing.assert_close(ours, torchs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("long_side", "size_wh"), [(40, (40, 25)), (200, (200, 125))])
def test_fitting_to_the_input_size_agrees_with_pillow(long_side, size_wh):
    pixels = np.random.default_rng(0).integers(0, 256, (60, 96, 3), np.uint8)
    expected = np.asarray(Image.fromarray(pixels).resize(size_wh, Image.Resampling.BILINEAR), int)
    assert np.abs(fit(pixels, long_side) - expected).max() <= 1
