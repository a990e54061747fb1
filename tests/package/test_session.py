import numpy as np
import onnxruntime
import pytest
from models import one_layer, run_script, succeed

import tandem


def typical_script(ort, model):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = ort.InferenceSession(model, sess_options=options, providers=["CPUExecutionProvider"])
    random = np.random.default_rng(0)
    feed = {
        port.name: random.random([d if isinstance(d, int) else 5 for d in port.shape], np.float32)
        for port in session.get_inputs()
    }
    ports = [(p.name, p.type, p.shape) for p in session.get_inputs() + session.get_outputs()]
    last = session.get_outputs()[-1].name
    return ports, session.get_providers(), session.run(None, feed) + session.run([last], feed)


def test_a_script_changes_one_import(sum_and_difference):
    for model in (sum_and_difference, str(sum_and_difference), sum_and_difference.read_bytes()):
        *description, outputs = typical_script(tandem, model)
        *expected_description, expected = typical_script(onnxruntime, model)
        assert description == expected_description
        np.testing.assert_array_equal(outputs, expected, strict=True)


def test_providers_become_devices(tmp_path):
    file = one_layer(tmp_path, "Relu", "float32", [4])
    session = tandem.InferenceSession(file, providers=["opencl"])
    assert session.get_providers() == ["opencl", "CPUExecutionProvider"]
    assert "opencl:0" in [offer.device for offer in session.model.plan.layers[0].offers]
    session = tandem.InferenceSession(file, providers=tandem.get_available_providers())
    assert session.run(None, {"x": [-1, 0, 1, 2]})[0].tolist() == [0, 0, 1, 2]
    with pytest.raises(tandem.Error, match="one of y, but is 'z'"):
        session.run(["z"], {"x": [0] * 4})


def test_what_is_not_followed_is_reported(tmp_path):
    file = one_layer(tmp_path, "Relu", "float32", [4])
    with pytest.warns(UserWarning) as caught:
        tandem.InferenceSession(file, providers=[("CUDAExecutionProvider", {"device_id": 1})])
    messages = " ".join(str(warning.message) for warning in caught)
    assert "ignores the options of CUDAExecutionProvider" in messages
    assert ("found no GPU" in messages) == (len(tandem.get_available_providers()) == 1)
    with pytest.raises(AttributeError, match="optimized_model_filepath"):
        tandem.SessionOptions().optimized_model_filepath = "optimised.onnx"


@pytest.mark.parametrize("imports", ["tandem, onnx, onnxruntime", "onnxruntime, onnx, tandem"])
def test_it_shares_a_process_with_onnx(sum_and_difference, imports):
    script = f"""if True:
        import {imports}, numpy, sys
        content = onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1])).SerializeToString()
        feed = dict.fromkeys(["a", "b:0"], numpy.ones((1, 3), "f"))
        for runtime in (tandem, onnxruntime, tandem):
            print(runtime.InferenceSession(content).run(["sum"], feed)[0].sum())"""
    assert run_script(script, sum_and_difference).split() == ["6.0"] * 3


def test_the_module_exports_only_its_entry():
    symbols = succeed("nm", "-Dj", "--defined-only", tandem.lib._native.__file__)
    assert symbols.split() == ["PyInit__native"]
