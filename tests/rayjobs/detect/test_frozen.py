import numpy as np
import torch

from detection.detectors.loading import from_darknet, load_detector
from rayjobs.detect.frozen import load_frozen
from rayjobs.scan import Machine
from tests.detection.test_darknet import conv, head, random_weights

ODD_LAYERS = (
    f"[net]\n{conv(4, 3, 2)}[maxpool]\nsize=2\nstride=2\n[maxpool]\nsize=2\nstride=1\n"
    f"[route]\nlayers=-1\ngroups=2\ngroup_id=1\n{conv(4, 3, 2).replace('leaky', 'mish')}[upsample]\nstride=2\n"
    f"[route]\nlayers=-1,1\n{conv(8, 5).replace('leaky', 'swish')}[shortcut]\nfrom=-2\n{conv(6, 1)}{head('0,1,2', 1)}"
)


def test_a_compiled_trunk_gives_torchs_maps_at_any_size_and_follows_its_weights():
    source = from_darknet(ODD_LAYERS, random_weights(ODD_LAYERS), None, "person")
    first = "layers.0.conv.weight"
    for saved in (source, source.tuned({first: -source.arrays()[first]})):
        compiled, plain = load_frozen(saved, Machine(1, False)), load_detector(saved)
        assert compiled.compiled_trunk and not plain.compiled_trunk
        for size in [(8, 8), (30, 50), (97, 41)]:
            image = np.random.default_rng(0).integers(0, 255, (*size, 3), np.uint8)
            with torch.no_grad():
                torch.testing.assert_close(compiled.encode(image).maps, plain.encode(image).maps, atol=1e-4, rtol=1e-4)
