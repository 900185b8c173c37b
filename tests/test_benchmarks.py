"""The speed benchmark's count of FLOPs, against the closed form."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser


def test_flops_match_the_closed_form(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    from benchmarks.speed.flops import count_flops

    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        network (float[n, 4, h, w] images) => (float[n, 2] scores) {
            halved = Conv <group = 2, strides = [2, 2], pads = [1, 1, 1, 1]> (images, down)
            doubled = ConvTranspose <strides = [2, 2]> (halved, up)
            pooled = ReduceMean <axes = [2, 3], keepdims = 0> (doubled)
            hidden = Gemm <transB = 1> (pooled, first)
            scores = MatMul (hidden, second)
        }""")
    shapes = {"down": (6, 2, 3, 3), "up": (6, 5, 2, 2), "first": (7, 5), "second": (7, 2)}
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f4"), name))
    onnx.save(model, tmp_path / "network.onnx")

    half_pixels = 4 * 5
    products = half_pixels * (6 * 2 * 9 + 6 * 5 * 4) + 5 * 7 + 7 * 2
    assert count_flops(tmp_path / "network.onnx", (3, 4, 8, 10)) == 2 * 3 * products
