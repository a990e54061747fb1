"""Kokoro in parts, against ONNX Runtime. As a whole, it turns one rounding into another sound."""

import numpy as np
import onnx
import onnxruntime
import pytest
from programs import relative_error, tandem

from benchmarks.published.catalogue import MODELS
from benchmarks.published.model import Sample
from benchmarks.published.sources import UnavailableError

WORDS = "/encoder/bert_encoder/Add_output_0"
ATTENTION = "/encoder/bert/encoder/albert_layer_groups.0/albert_layers.0/attention/Softmax_output_0"
DURATIONS = "/encoder/predictor/ReduceSum_output_0"
PHONEMES = "/encoder/text_encoder/Transpose_2_output_0"
FRAMES = "/encoder/MatMul_1_output_0"
PROSODY = "/encoder/shared/LSTM_output_0"
PITCH = "/decoder/decoder/Unsqueeze_output_0"
SPECTRUM = "/decoder/decoder/generator/STFT_output_0"
HARMONICS = "/decoder/decoder/generator/Concat_3_output_0"
FEATURES = "/decoder/decoder/generator/LeakyRelu_2_output_0"

# The tensors at which a part is cut, the model's own inputs that it reads, its results, and their
# tolerance. That is wide where a part has many 8-bit layers in a row.
PARTS = {
    "text": ([], ["input_ids"], [ATTENTION, PHONEMES], 1e-2),
    "prosody": ([WORDS], ["style"], [DURATIONS], 1e-2),
    "pitch": ([PROSODY], ["style"], [PITCH], 2e-2),
    "harmonics": ([PITCH], [], [SPECTRUM], 1e-3),
    "vocoder": ([FRAMES, PROSODY, HARMONICS], ["style"], [FEATURES], 5e-2),
    "sound": ([FEATURES], [], ["waveform"], 1e-4),
}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    try:
        return Sample(MODELS["kokoro"], tmp_path_factory.mktemp("kokoro"), small=True)
    except UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def tensors(sample):
    model = onnx.load(sample.file)
    feed = dict(zip((port.name for port in model.graph.input), sample.arrays, strict=True))
    names = sorted({name for cuts, _, results, _ in PARTS.values() for name in cuts + results})
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    arrays = onnxruntime.InferenceSession(model.SerializeToString()).run(names, feed)
    return feed | dict(zip(names, arrays, strict=True))


@pytest.mark.parametrize("part", PARTS)
def test_a_part_matches_on_the_inputs_that_it_gets_at_home(part, sample, tensors, tmp_path):
    cuts, own_inputs, results, tolerance = PARTS[part]
    command = ["run", sample.file]
    for index, name in enumerate(cuts + own_inputs):
        command.append(tmp_path / f"input_{index}.npy")
        np.save(command[-1], tensors[name])
    for name in cuts:
        command += ["--inputs", name, f"--shape={name}={'x'.join(map(str, tensors[name].shape))}"]
    tandem(*command, "--outputs", ",".join(results), "--devices=cpu", "--output-dir", tmp_path)
    for index, name in enumerate(results):
        assert relative_error(np.load(tmp_path / f"output_{index}.npy"), tensors[name]) < tolerance
