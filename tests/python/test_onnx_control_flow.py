"""Branches, loops and sequences, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from programs import BIN, attempt, tandem

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def write(text, folder, opset=18):
    header = f'<ir_version: 9, opset_import: ["": {opset}, "own": 1]> model '
    onnx.save(onnx.parser.parse_model(header + text), folder / "model.onnx")
    return folder / "model.onnx"


def run_command(model, arrays, *options):
    files = [model.parent / f"input_{i}.npy" for i in range(len(arrays))]
    for file, array in zip(files, arrays, strict=True):
        np.save(file, array)
    return ["run", model, *files, "--output-dir", model.parent, *options]


def run_at_home(model, arrays):
    session = onnxruntime.InferenceSession(model)
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))


def check_outputs(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)


def check(model, arrays, *options):
    tandem(*run_command(model, arrays, *(options or ["--devices", "cpu"])))
    expected = run_at_home(model, arrays)
    actual = [np.load(model.parent / f"output_{i}.npy") for i in range(len(expected))]
    check_outputs(actual, expected)


def refusal(model, arrays):
    result = attempt(BIN / "tandem", *run_command(model, arrays, "--devices", "cpu"))
    assert result.returncode == 1
    return result.stderr


ON_A_SHAPE = """(float[n, 3] x) => (float[?, 3] y) <int64[1] two = {2}> {
    r = Relu (x)
    n = Shape <end = 1> (x)
    is_short = Less (n, two)
    [choice] y = If (is_short) <
        then_branch = few () => (float[?, 3] t) { [twice] t = Concat <axis = 0> (r, x) },
        else_branch = many () => (float[?, 3] t) <float[3] w = {1, 2, 3}> { t = Mul (r, w) }>
}"""

SCAN = """(float[2] start, float[{length}, 2] a, float[2, {length}] b)
    => (float[2] last, float[?, 2] sums, float[2, ?] products) {{
    last, sums, products = Scan (start, a, b) <
        num_scan_inputs = 2, scan_input_axes = [0, -1], scan_input_directions = [0, 1],
        scan_output_axes = [0, 1], scan_output_directions = [1, 0],
        body = step (float[2] s, float[2] p, float[2] q)
            => (float[2] next, float[2] sum, float[2] product) {{
            product = Mul (s, q)
            sum = Add (product, p)
            next = Tanh (sum)
        }}>
}}"""

# Each of these becomes one graph.
UNROLLED = {
    "branch on a constant": (
        """(float[3] x) => (float[3] y, float[3] z) <bool no = {0}> {
        y, z = If (no) <
            then_branch = a () => (float[3] t, float[3] u) { t = Neg (x) u = Abs (x) },
            else_branch = b () => (float[3] t, float[3] u) { t = Identity (x) u = Exp (t) }>
        }""",
        [normal(3)],
    ),
    "branch on a shape": (ON_A_SHAPE.replace("[n, 3]", "[4, 3]"), [normal(4, 3)]),
    "loops in a loop": (
        """(float[3] x) => (float[3] y, float[3, 2, 3] all) <int64 n = {3}, int64 m = {2}> {
        y, all = Loop (n, , x) <body = outer (int64 i, bool c, float[3] a)
            => (bool d, float[3] b, float[2, 3] steps) {
            d = Identity (c)
            k = Cast <to = 1> (i)
            b, steps = Loop (m, c, a) <body = inner (int64 j, bool e, float[3] p)
                => (bool f, float[3] q, float[3] r) {
                f = Constant <value = bool {1}> ()
                r = Mul (p, x)
                q = Add (r, k)
            }>
        }>
        }""",
        [normal(3)],
    ),
    "scan": (SCAN.format(length=3), [normal(2), normal(3, 2), normal(2, 3)]),
    "list": (
        """(float[2, 3] x) => (float[2, 2, 3] y, float[2, 3] z, int64 n)
        <int64 zero = {0}, int64 last = {-1}, int64 three = {3}> {
        none = SequenceEmpty ()
        filled = Loop (three, , none) <body = grow (int64 i, bool c, seq(float) s)
            => (bool d, seq(float) t) {
            d = Identity (c)
            k = Cast <to = 1> (i)
            item = Add (x, k)
            t = SequenceInsert (s, item, zero)
        }>
        same = Identity (filled)
        fewer = SequenceErase (same, zero)
        y = ConcatFromSequence <axis = 1, new_axis = 1> (fewer)
        z = SequenceAt (same, last)
        n = SequenceLength (same)
        }""",
        [normal(2, 3)],
    ),
    "parts of a split": (
        """(float[2, 7] x) => (float[2, 1] a, float[2, 5] b, float[7] c)
        <int64 three = {3}, int64[2] sizes = {2, 5}, int64 one = {1}, int64 last = {-1}> {
        threes = SplitToSequence <axis = 1> (x, three)
        listed = SplitToSequence <axis = -1> (x, sizes)
        rows = SplitToSequence <keepdims = 0> (x)
        a = SequenceAt (threes, last)
        b = SequenceAt (listed, one)
        c = SequenceAt (rows, one)
        }""",
        [normal(2, 7)],
    ),
    "map": (
        """(float[2] x, float[3] y, float[1] shift) => (float[5] z) {
        both = SequenceConstruct (x, y)
        moved = SequenceMap (both, shift) <
            body = move (float[?] a, float[1] b) => (float[?] c) { c = Add (a, b) }>
        z = ConcatFromSequence <axis = 0> (moved)
        }""",
        [normal(2), normal(3), normal(1)],
    ),
    "branch in a function": (
        """(float[3] x) => (float[3] z) <bool yes = {1}, bool no = {0}> {
        y = own.Choose <slope = 0.5> (yes, x)
        z = own.Choose <slope = 0.1> (no, y)
        }
        <domain: "own", opset_import: ["": 18, "own": 1]> Choose <slope> (c, x) => (y) {
        y = If (c) <
            then_branch = a () => (float[3] t) { t = LeakyRelu <alpha: float = @slope> (x) },
            else_branch = b () => (float[3] t) { t = own.Square (x) }>
        }
        <domain: "own", opset_import: ["": 18]> Square (x) => (y) { y = Mul (x, x) }""",
        [-np.abs(normal(3))],
    ),
}


@pytest.mark.parametrize("name", UNROLLED)
def test_what_constants_decide_is_one_graph_that_can_be_saved(name, tmp_path):
    text, arrays = UNROLLED[name]
    model = write(text, tmp_path)
    check(model, arrays)
    tandem("export", model, tmp_path / "saved.onnx")
    check_outputs(run_at_home(tmp_path / "saved.onnx", arrays), run_at_home(model, arrays))


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("pinned", ["choice", "twice"])
def test_a_branch_on_an_open_size_takes_either_side_under_any_pin(rows, pinned, tmp_path):
    check(write(ON_A_SHAPE, tmp_path), [normal(rows, 3)], "--pin", f"{pinned}=reference")


def test_a_cut_keeps_what_a_branch_captures(tmp_path):
    model, x, r = write(ON_A_SHAPE, tmp_path), normal(1, 3), normal(1, 3)
    tandem(*run_command(model, [r, x], "--inputs", "r", "--devices", "cpu"))
    check_outputs([np.load(tmp_path / "output_0.npy")], [np.concatenate([r, x])])


def test_a_refusal_names_each_missing_operator_of_the_subgraphs_once(tmp_path):
    text = ON_A_SHAPE.replace("Relu", "Absent").replace("Mul", "Absent").replace("Concat", "Lost")
    assert "unsupported operators: Absent, Lost\n" in refusal(write(text, tmp_path), [normal(1, 3)])


ON_DATA = """(float[n] x) => (y) <float zero = {0}, int64[1] front = {0}> {
    r = Tanh (x)
    sum = ReduceSum <keepdims = 0> (r)
    is_positive = Greater (sum, zero)
    z = If (is_positive) <
        then_branch = a () => (t) { t = Unsqueeze (r, front) },
        else_branch = b () => (t) { u = Relu (x) v = NonZero (u) t = Cast <to = 1> (v) }>
    y = Exp (z)
}"""

ON_A_SCALAR = """(float[2, 3] x, int64 rate) => (y)
    <int64 high = {16000}, float[3, 1] w = {1, 2, 3}> {
    is_high = Equal (rate, high)
    y = If (is_high) <
        then_branch = a () => (t) { [full] t = MatMul (x, w) },
        else_branch = b () => (t) { u = Neg (x) v = MatMul (u, w) t = Squeeze (v) }>
}"""

HALVING = """(int64 most, bool starts, float[3] x) => (float[3] y, float[?, 3] steps)
    <float half = {0.5}, float one = {1}> {
    [halving] y, steps = Loop (most, starts, x) <body = turn (int64 i, bool c, float[3] a)
        => (bool d, float[3] b, float[3] step) {
        b = Mul (a, half)
        step = Add (a, x)
        largest = ReduceMax <keepdims = 0> (b)
        d = Greater (largest, one)
    }>
}"""

GROWING = """(float[n, 2] x) => (float[?, 2] y) <int64[1] zero = {0}, int64 one = {1}> {
    rows = Shape <end = 1> (x)
    n = Squeeze (rows)
    none = Slice (x, zero, zero)
    y = Loop (n, , none) <body = turn (int64 i, bool c, float[?, 2] a) => (bool d, float[?, 2] b) {
        d = Identity (c)
        next = Add (i, one)
        end = Unsqueeze (next, zero)
        head = Slice (x, zero, end)
        b = Concat <axis = 0> (a, head)
    }>
}"""

LISTS = """(float[n, 3] x, int64 place) => (all, picked, int64 count, parts) <int64 two = {2}> {
    rows = SplitToSequence <keepdims = 0> (x)
    n = SequenceLength (rows)
    none = SequenceEmpty ()
    kept = Loop (n, , none) <body = turn (int64 i, bool c, seq(float) s) => (bool d, seq(float) t) {
        d = Identity (c)
        row = SequenceAt (rows, i)
        odd = Mod (i, two)
        skips = Cast <to = 9> (odd)
        t = If (skips) <
            then_branch = a () => (seq(float) u) { u = Identity (s) },
            else_branch = b () => (seq(float) u) { e = Exp (row) u = SequenceInsert (s, e) }>
    }>
    all = ConcatFromSequence <axis = -1, new_axis = 1> (kept)
    fewer = SequenceErase (rows, place)
    picked = SequenceAt (fewer, place)
    count = SequenceLength (kept)
    pairs = SplitToSequence <axis = 1> (x, two)
    sums = SequenceMap (pairs) <body = add (float[?, ?] p) => (float[?, ?] q) { q = ReduceSum (p) }>
    parts = ConcatFromSequence <axis = 0> (sums)
}"""

OPTIONAL = """(bool gives, float[2] x) => (float[2] y) {
    maybe = If (gives) <
        then_branch = a () => (optional(float[2]) t) { e = Exp (x) t = Optional (e) },
        else_branch = b () => (optional(float[2]) t) {
            t = Optional <type: type_proto = float[2]> () }>
    has = OptionalHasElement (maybe)
    y = If (has) <
        then_branch = a () => (float[2] t) { t = OptionalGetElement (maybe) },
        else_branch = b () => (float[2] t) { t = Neg (x) }>
}"""

LARGE = np.float32([40, 3, -2])
HOSTED = {
    "data, then": (ON_DATA, [LARGE]),
    "data, else": (ON_DATA, [np.float32([-4, 1, -5, 0.1])]),
    "scalar, then": (ON_A_SCALAR, [normal(2, 3), 16000]),
    "scalar, else": (ON_A_SCALAR, [normal(2, 3), 8000]),
    "ended by its body": (HALVING, [2**63 - 1, True, LARGE]),
    "ended by its count": (HALVING, [2, True, LARGE]),
    "no turn": (HALVING, [5, False, LARGE]),
    "growing": (GROWING, [normal(5, 2)]),
    "scan": (SCAN.format(length="n"), [normal(2), normal(70, 2), normal(2, 70)]),
    "lists": (LISTS, [normal(5, 3), -2]),
    "optional, full": (OPTIONAL, [True, normal(2)]),
    "optional, empty": (OPTIONAL, [False, normal(2)]),
}


@pytest.mark.parametrize("name", HOSTED)
def test_the_host_runs_what_data_decides(name, tmp_path):
    text, arrays = HOSTED[name]
    check(write(text, tmp_path), arrays)


@pytest.mark.parametrize(
    ("text", "arrays", "message"),
    [
        (GROWING, [normal(1000001, 2)], "it would take 1000001 turns, past the limit of 1000000"),
        (LISTS, [normal(5, 3), 5], "its position is 5, which is out of range for 5 item(s)"),
        (
            SCAN.format(length="?"),
            [normal(2), normal(4, 2), normal(2, 5)],
            "it scans 4 items of one input, but 5 of another",
        ),
        (
            GROWING.replace("y = Loop", "z, y = Loop").replace("2] b)", "2] b, head)"),
            [normal(3, 2)],
            "is float32 1x2 in the first turn, but float32 2x2 in turn 2",
        ),
        (HALVING.replace("bool c, ", ""), [2, True, LARGE], "its body has 2 inputs, not 3"),
    ],
    ids=["turns", "position", "lengths", "collected", "body"],
)
def test_a_wrong_loop_or_list_is_refused(text, arrays, message, tmp_path):
    assert message in refusal(write(text, tmp_path), arrays)


def test_both_branches_on_a_scalar_are_planned_and_can_be_pinned(tmp_path):
    model = write(ON_A_SCALAR, tmp_path)
    lines = tandem("plan", model, "--devices", "cpu,reference", "--pin", "full=reference")
    products = [line for line in lines.splitlines() if " MatMul " in line]
    assert [line.split()[2] == "reference:0" for line in products] == [True, False]


def test_a_model_with_a_loop_is_not_saved_without_it(tmp_path):
    result = attempt(BIN / "tandem", "export", write(HALVING, tmp_path), tmp_path / "saved.onnx")
    assert "layer 'halving' (Loop) depends on data" in result.stderr
    assert not (tmp_path / "saved.onnx").exists()


APPENDING = """(float[n, 2] x, float[1, 2] start) => (float[?, 2] rows, float[?, 2] sums)
    <bool yes = {1}, int64[1] front = {0}> {
    turns = Size (x)
    [loop] rows, sums = Loop (turns, yes, start, start) <
        body = turn (int64 i, bool go, float[?, 2] a, float[?, 2] b)
            => (bool go_on, float[?, 2] next_a, float[?, 2] next_b) {
            go_on = Identity (go)
            total = ReduceSum (b, front)
            next_a = Concat <axis = 0> (a, total)
            next_b = Concat <axis = 0> (b, x)
        }>
}"""


@pytest.mark.parametrize("length", [0, 3])
def test_a_tensor_that_a_loop_only_appends_to_is_joined_once(length, tmp_path):
    model = write(APPENDING, tmp_path)
    check(model, [normal(length, 2), normal(1, 2)])
    assert tandem("plan", model, "--devices", "cpu").count("ConcatFromSequence") == 1
