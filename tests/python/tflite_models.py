"""Writing small TFLite files with LiteRT's own schema, and running them in LiteRT."""

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3


def options(kind, **fields):
    table = getattr(schema, f"{kind}OptionsT")()
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


class Maker:
    """An operand is a tensor's number, a list of int32, or an array."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.inputs, self.graph.operators = [], [], []
        self.model = schema.ModelT()
        self.model.version = 3
        self.model.subgraphs, self.model.operatorCodes = [self.graph], []
        self.model.buffers = [schema.BufferT()]
        self.arrays = []

    def tensor(self, shape, dtype):
        tensor = schema.TensorT()
        tensor.name = f"t{len(self.graph.tensors)}"
        tensor.shape = list(shape)
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def weights(self, *shape):
        return self.random.uniform(-1, 1, shape).astype(np.float32)

    def input(self, *shape, open_axes=()):
        self.arrays.append(self.weights(*shape))
        index = self.tensor([1 if i in open_axes else n for i, n in enumerate(shape)], np.float32)
        signature = [-1 if i in open_axes else n for i, n in enumerate(shape)]
        self.graph.tensors[index].shapeSignature = signature
        self.graph.inputs.append(index)
        return index

    def operand(self, content):
        if type(content) is int:
            return content
        array = np.array(content, np.int32 if isinstance(content, list) else None)
        index = self.tensor(array.shape, array.dtype)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(array.tobytes(), np.uint8)
        return index

    def op(self, name, *operands, using=None, types=(np.float32,)):
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if name == "BROADCAST_TO" else 1
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [self.operand(operand) for operand in operands]
        operator.outputs = [self.tensor([], dtype) for dtype in types]
        if using is not None:
            operator.builtinOptions = using
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(using).__name__[:-1])
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator.outputs[0] if len(types) == 1 else operator.outputs

    def custom(self, name, *operands, settings=b"", shapes, version=1):
        """`settings` is raw bytes, or a dict for FlexBuffers."""
        outputs = self.op("CUSTOM", *operands, types=[np.float32] * len(shapes))
        code, operator = self.model.operatorCodes[-1], self.graph.operators[-1]
        code.customCode, code.version = name, version
        raw = settings if isinstance(settings, bytes) else flexbuffers.Dumps(settings)
        operator.customOptions = list(raw)
        for index, shape in zip(operator.outputs, shapes, strict=True):
            self.graph.tensors[index].shape = list(shape)
        return outputs

    def quantised(self, index, scale, zero=0, axis=0):
        grid = self.graph.tensors[index].quantization = schema.QuantizationParametersT()
        grid.scale = np.atleast_1d(scale).astype(np.float32)
        grid.zeroPoint, grid.quantizedDimension = [zero] * len(grid.scale), axis
        return index

    def conv(self, x, weight_shape, kind="Conv2D", **fields):
        depthwise = kind != "Conv2D"
        return self.op(
            "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D",
            x,
            self.weights(*weight_shape),
            self.weights(weight_shape[3 if depthwise else 0]),
            using=options(kind, **{"strideH": 1, "strideW": 1} | fields),
        )

    def save(self, outputs, file):
        self.graph.outputs = outputs if isinstance(outputs, list) else [outputs]
        write(self.model, file)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def write(model, file):
    file.write_bytes(packed(model))


def with_float_weights(source, file):
    """Copies a model whose weights are int8, with one scale each."""
    model = schema.ModelT.InitFromPackedBuf(source.read_bytes())
    for tensor in model.subgraphs[0].tensors:
        if tensor.type == schema.TensorType.INT8:
            buffer = model.buffers[tensor.buffer]
            buffer.data = (buffer.data.view(np.int8) * tensor.quantization.scale).view(np.uint8)
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
    write(model, file)


def run_litert(file, arrays):
    """Without the XNNPACK delegate, which believes the results' shapes that the file records."""
    runner = interpreter.Interpreter(
        str(file),
        experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    inputs = [details["index"] for details in runner.get_input_details()]
    for index, array in zip(inputs, arrays, strict=True):
        runner.resize_tensor_input(index, array.shape, strict=True)
    runner.allocate_tensors()
    for index, array in zip(inputs, arrays, strict=True):
        runner.set_tensor(index, array)
    runner.invoke()
    return [runner.get_tensor(details["index"]) for details in runner.get_output_details()]
