import sys

import pytest
from programs import succeed

ORDERS = ["tandem, torch, onnx, onnxruntime", "onnxruntime, onnx, torch, tandem"]


@pytest.mark.parametrize("imports", ORDERS)
def test_one_process_exports_with_pytorch_and_runs_with_both(imports, tmp_path):
    script = f"""if True:
        import {imports}, sys
        layer, x = torch.nn.Conv2d(3, 8, 3).eval(), torch.randn(1, 3, 16, 16)
        torch.onnx.export(layer, (x,), sys.argv[1], input_names=["x"], verbose=False)
        onnx.checker.check_model(sys.argv[1])
        results = [
            tandem.load(sys.argv[1])(x),
            onnxruntime.InferenceSession(sys.argv[1]).run(None, {{"x": x.numpy()}})[0],
        ]
        print(max(abs(result - layer(x).detach().numpy()).max() for result in results))"""
    error = succeed(sys.executable, "-c", script, tmp_path / "conv.onnx").split()[-1]
    assert float(error) < 1e-5
