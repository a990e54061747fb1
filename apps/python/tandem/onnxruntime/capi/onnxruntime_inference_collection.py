"""In ONNX Runtime this is the home of the classes that are written in Python."""

from tandem.onnxruntime import InferenceSession, IOBinding, OrtDevice, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]
