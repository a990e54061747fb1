"""Rewrites a classifier from `tandem quantize` as int8 TFLite, so that LiteRT can be a peer.

The weights and grids stay the same. The input becomes NHWC, and the last sums get a grid.
"""

from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

Grid = tuple[Any, Any]


def options(kind: str, **fields: object) -> object:
    table = getattr(schema, f"{kind}OptionsT")()
    vars(table).update(fields)
    return table


class Converter:
    def __init__(self, source: onnx.ModelProto, largest_score: float) -> None:
        graph = onnx.shape_inference.infer_shapes(source).graph
        if any(node.op_type == "Transpose" for node in graph.node):
            raise NotImplementedError("only networks whose tensors are all pictures can be written")
        self.nodes = graph.node
        self.constants = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer
        }
        self.shapes = {
            value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
            for value in [*graph.input, *graph.value_info, *graph.output]
        }
        self.producer = {node.output[0]: node for node in graph.node}
        self.reader = {name: node for node in graph.node for name in node.input}
        self.score_grid = (largest_score / 127, 0)
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()]
        )
        self.tensors = {
            graph.input[0].name: self.tensor(self.shape(graph.input[0].name), np.float32)
        }
        self.graph.inputs = [0]
        for node in graph.node:
            if node.input[0] in self.tensors and node.output[0] not in self.tensors:
                self.tensors[node.output[0]] = self.convert(node)
        self.graph.outputs = [self.real(graph.output[0].name)]

    def shape(self, name: str) -> list[int]:
        dims = self.shapes[name]
        return [dims[0], *dims[2:], dims[1]]

    def tensor(self, shape: list[int], dtype: type, grid: Grid | None = None, axis: int = 0) -> int:
        tensor = schema.TensorT(
            shape=shape, type=getattr(schema.TensorType, np.dtype(dtype).name.upper())
        )
        if grid:
            scale, zero = np.broadcast_arrays(*map(np.atleast_1d, grid))
            tensor.quantization = schema.QuantizationParametersT(
                scale=scale.tolist(), zeroPoint=zero.tolist(), quantizedDimension=axis
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, array: np.ndarray, grid: Grid | None = None, axis: int = 0) -> int:
        index = self.tensor(list(array.shape), array.dtype.type, grid, axis)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return index

    def weights(self, name: str, order: tuple[int, ...] | None = None, axis: int = 0) -> int:
        integers, scale, _ = (self.constants[part] for part in self.producer[name].input)
        return self.constant(integers.transpose(order), (scale, 0), axis)

    def add(self, name: str, inputs: list[int], output: int, table: object = None) -> int:
        number = getattr(schema.BuiltinOperator, name)
        operator = schema.OperatorT(
            opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=[output]
        )
        if table:
            operator.builtinOptions = table
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(table).__name__[:-1])
        self.model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=number, builtinCode=number)
        )
        self.graph.operators.append(operator)
        return output

    def result(self, name: str) -> int:
        """The int8 tensor for the value. Its grid holds any Relu or Clip that comes first."""
        reader = self.reader.get(name)
        if reader and reader.op_type in ("Relu", "Clip"):
            reader = self.reader[reader.output[0]]
        grid: Grid = self.score_grid
        if reader and reader.op_type == "QuantizeLinear":
            grid = self.constants[reader.input[1]], int(self.constants[reader.input[2]]) - 128
        return self.tensor(self.shape(name), np.int8, grid)

    def real(self, name: str) -> int:
        if self.graph.tensors[self.tensors[name]].quantization is None:
            return self.tensors[name]
        return self.add(
            "DEQUANTIZE", [self.tensors[name]], self.tensor(self.shape(name), np.float32)
        )

    def window(self, node: onnx.NodeProto, settings: dict[str, Any]) -> tuple[int, dict[str, int]]:
        """The input, padded first where SAME would do it differently, and the window's options."""
        x = self.tensors[node.input[0]]
        _, height, width, channels = self.shape(node.input[0])
        top, left, bottom, right = settings["pads"]
        stride = settings["strides"][0]
        is_same = any(settings["pads"]) and (stride == 1 or top < bottom)
        if any(settings["pads"]) and not is_same:
            grid = self.graph.tensors[x].quantization
            padded = self.tensor(
                [1, top + height + bottom, left + width + right, channels],
                np.int8,
                (grid.scale, grid.zeroPoint),
            )
            sides = np.array([[0, 0], [top, bottom], [left, right], [0, 0]], np.int32)
            x = self.add("PAD", [x, self.constant(sides)], padded)
        return x, {"padding": int(not is_same), "strideH": stride, "strideW": stride}

    def convert(self, node: onnx.NodeProto) -> int:
        kind, x, y = node.op_type, self.tensors[node.input[0]], node.output[0]
        settings = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        if kind == "QuantizeLinear" and x == 0:
            return self.add("QUANTIZE", [x], self.result(node.input[0]))
        if kind in ("QuantizeLinear", "DequantizeLinear", "Relu", "Clip"):
            return x
        if kind == "Softmax":
            return self.add(
                "SOFTMAX",
                [self.real(node.input[0])],
                self.tensor(self.shape(y), np.float32),
                options("Softmax", beta=1.0),
            )
        if kind == "Reshape":
            return self.add(
                "RESHAPE", [x, self.constant(np.array(self.shape(y), np.int32))], self.result(y)
            )
        if kind == "Add":
            return self.add("ADD", [x, self.tensors[node.input[1]]], self.result(y), options("Add"))
        if kind == "Mul" and node.input[1] in self.tensors:
            return self.add("MUL", [x, self.tensors[node.input[1]]], self.result(y), options("Mul"))
        if kind == "Sigmoid":
            return self.add("LOGISTIC", [x], self.tensor(self.shape(y), np.int8, (1 / 256, -128)))
        if kind == "AveragePool" and self.shape(y)[1:3] == [1, 1]:
            return self.add(
                "MEAN",
                [x, self.constant(np.array([1, 2], np.int32))],
                self.result(y),
                options("Reducer", keepDims=True),
            )
        if kind == "Gemm":
            operands = [
                x,
                self.weights(node.input[1], (0, 1) if settings["transB"] else (1, 0)),
                self.weights(node.input[2]),
            ]
            return self.add("FULLY_CONNECTED", operands, self.result(y), options("FullyConnected"))
        if kind not in ("Conv", "MaxPool") or max(settings.get("dilations", [1])) > 1:
            raise NotImplementedError(f"{node.name}: this {kind} cannot be written for LiteRT")
        x, window = self.window(node, settings)
        if kind == "MaxPool":
            height, width = settings["kernel_shape"]
            return self.add(
                "MAX_POOL_2D",
                [x],
                self.result(y),
                options("Pool2D", filterHeight=height, filterWidth=width, **window),
            )
        if settings["group"] != self.shape(node.input[0])[3]:
            operands = [x, self.weights(node.input[1], (0, 2, 3, 1)), self.weights(node.input[2])]
            return self.add("CONV_2D", operands, self.result(y), options("Conv2D", **window))
        operands = [x, self.weights(node.input[1], (1, 2, 3, 0), 3), self.weights(node.input[2])]
        return self.add(
            "DEPTHWISE_CONV_2D",
            operands,
            self.result(y),
            options("DepthwiseConv2D", depthMultiplier=1, **window),
        )


def convert(source: Path, target: Path, largest_score: float) -> None:
    builder = flatbuffers.Builder()
    builder.Finish(Converter(onnx.load(source), largest_score).model.Pack(builder), b"TFL3")
    target.write_bytes(builder.Output())
