"""`tandem run` follows a TFLite file's signatures and metadata."""

import json
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from PIL import Image
from programs import BIN, SHARED, attempt, tandem
from tflite_models import Maker, options

F32 = np.float32
DATA = SHARED / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the folder of real models is absent")


def report(*arguments):
    return json.loads(tandem("run", *arguments, "--devices=cpu", "--json"))


def named(kind, **fields):
    entry = kind()
    vars(entry).update(fields)
    return entry


def add_signature(m, key, inputs, outputs):
    def ports(tensors):
        return [named(schema.TensorMapT, name=n, tensorIndex=i) for n, i in tensors.items()]

    m.graph.outputs = list(dict.fromkeys(outputs.values()))
    signature = named(schema.SignatureDefT, inputs=ports(inputs), outputs=ports(outputs))
    signature.signatureKey, signature.subgraphIndex = key, len(m.model.subgraphs) - 1
    m.model.signatureDefs = [*(m.model.signatureDefs or []), signature]


def test_a_signature_chooses_the_subgraph_and_names_its_tensors(tmp_path):
    m, file = Maker(), tmp_path / "model.tflite"
    x = m.input(3)
    add_signature(m, "negate", {"x": x}, {"y": m.op("NEG", x)})
    m.graph = named(schema.SubGraphT, tensors=[], inputs=[], operators=[])
    m.model.subgraphs.append(m.graph)
    first, second = m.input(3), m.input(3)
    gap = m.op("SUB", first, second)
    add_signature(m, "subtract", {"b": second, "a": first}, {"gap": gap, "again": gap})
    m.save(gap, file)
    np.save(tmp_path / "a.npy", F32([5, 6, 7]))
    np.save(tmp_path / "b.npy", F32([1, 3, 5]))

    def run(*arguments):
        outputs = report(file, *arguments, "--output-dir", tmp_path)["outputs"]
        arrays = [np.load(tmp_path / f"output_{i}.npy").tolist() for i in range(len(outputs))]
        return dict(zip((output["name"] for output in outputs), arrays, strict=True))

    a, b = tmp_path / "a.npy", tmp_path / "b.npy"
    assert run(a) == {"t1": [-5, -6, -7]}
    assert run(a, "--signature=negate") == {"y": [-5, -6, -7]}
    assert run(b, a, "--signature=subtract") == {"gap": [4, 3, 2], "again": [4, 3, 2]}
    refusal = attempt(BIN / "tandem", "plan", file, "--signature=add").stderr
    assert "no signature 'add'; it has negate, subtract" in refusal


def metadata(mean, deviation):
    """Written by the format's field numbers: one input, and one output with labels.txt."""
    out = flatbuffers.Builder()

    def table(links, small=()):
        out.StartObject(8)
        for slot, link in links.items():
            out.PrependUOffsetTRelativeSlot(slot, link, 0)
        for slot, number in small:
            out.PrependInt8Slot(slot, number, 0)
        return out.EndObject()

    def list_of(link):
        out.StartVector(4, 1, 4)
        out.PrependUOffsetTRelative(link)
        return out.EndVector()

    numbers = table({i: out.CreateNumpyVector(F32(v)) for i, v in enumerate([mean, deviation])})
    picture = table({4: list_of(table({1: numbers}, [(0, 1)]))})
    scores = table({6: list_of(table({0: out.CreateString("labels.txt")}, [(2, 2)]))})
    out.Finish(table({3: list_of(table({2: list_of(picture), 3: list_of(scores)}))}), b"M001")
    return bytes(out.Output())


def colour_meter(folder, dtype, notes, attaches=True):
    """Gives a model whose scores are the mean real colours, and a picture of 10, 200, 90."""
    m, file = Maker(), folder / "model.tflite"
    x = m.tensor([1, 2, 2, 3], dtype)
    m.graph.inputs.append(x)
    if dtype != F32:
        x = m.op("DEQUANTIZE", m.quantised(x, 0.25, 7))
    m.model.metadata = [named(schema.MetadataT, name="TFLITE_METADATA", buffer=1)]
    m.model.buffers.append(named(schema.BufferT, data=np.frombuffer(notes, np.uint8)))
    m.save(m.op("MEAN", x, [1, 2], using=options("Reducer")), file)
    if attaches:
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr("labels.txt", "red\r\ngreen\r\nblue\r\n")
    Image.new("RGB", (1, 1), (10, 200, 90)).save(folder / "pixel.png")
    return file, folder / "pixel.png"


def scores(*arguments):
    best = report(*arguments)["outputs"][0]["top"][0]
    return {entry.get("label", entry["class"]): entry["score"] for entry in best}


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (F32, [-5.625, 12.5, -0.625]),
        (np.int8, [-5.75, 12.5, -0.75]),
        (np.uint8, [0.75, 48.25, 20.75]),
    ],
)
def test_the_normalisation_and_the_labels_are_the_file_s(dtype, expected, tmp_path):
    files = colour_meter(tmp_path, dtype, metadata([100.1], [16, 8, 16]))
    expected = dict(zip(["red", "green", "blue"], expected, strict=True))
    assert scores(*files) == pytest.approx(expected, abs=0.02)


def test_options_replace_the_metadata(tmp_path):
    files = colour_meter(tmp_path, F32, metadata([100], [16]))
    (tmp_path / "own.txt").write_text("r\ng\nb\n")
    own = ["--mean=10", "--labels", tmp_path / "own.txt"]
    assert scores(*files, *own) == {"r": 0, "g": 190, "b": 80}


@pytest.mark.parametrize(
    ("notes", "attaches", "cause"),
    [
        (metadata([0], [1])[:40], True, "it is damaged"),
        (metadata([0], [0]), True, "does not give finite numbers"),
        (metadata([0], [1]), False, "'labels.txt', which is not attached"),
    ],
    ids=["cut short", "no deviation", "no archive"],
)
def test_bad_metadata_is_a_warning(notes, attaches, cause, tmp_path):
    files = colour_meter(tmp_path, F32, notes, attaches)
    assert cause in attempt(BIN / "tandem", "run", *files, "--devices=cpu").stderr
    assert scores(*files) == {0: 10, 1: 200, 2: 90}


@needs_data
@pytest.mark.parametrize("name", ["mobilenet_v1_0.25_224_float", "tf2_mobilenet_v2_1.0_224_ptq"])
def test_a_published_classifier_needs_no_options(name):
    best = scores(DATA / f"tflite/{name}.tflite", DATA / "images/chelsea.png")
    assert max(best, key=best.get) == "Egyptian cat"


@needs_data
def test_a_published_detector_needs_no_options():
    files = DATA / "tflite/coco_ssd_mobilenet_v1_quant.tflite", DATA / "images/grace_hopper.ppm"
    found = {entry["label"]: entry["box"] for entry in reversed(report(*files)["detections"])}
    person, tie = found["person"], found["tie"]
    assert person[0] < tie[0] < tie[2] and person[1] < tie[1] < tie[3] < person[3]
    assert "person" in tandem("run", *files, "--devices=cpu")
