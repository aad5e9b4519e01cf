import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lvad_ops.backbones.onnx_runtime import open_session
from lvad_ops.defects.detectors.onnx_graphs import joined, to_frame_graphs
from lvad_ops.defects.detectors.scorer import FRAME
from lvad_ops.images.frames import to_frame

SIDES = st.integers(1, 700)


@given(SIDES, SIDES, st.sampled_from([(392, 392), (70, 56), (336, 448)]))
def test_an_exported_model_resizes_to_the_very_pixels_that_the_product_sees(width, height, size):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    session = open_session(joined(to_frame_graphs(size), [FRAME]).SerializeToString())

    (frame,) = session.run(None, {"image": image})

    np.testing.assert_array_equal(frame, to_frame(Image.fromarray(image), size))
