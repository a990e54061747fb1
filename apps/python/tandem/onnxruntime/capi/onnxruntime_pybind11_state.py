"""In ONNX Runtime this is the compiled module, and the only home of the exceptions."""

from tandem.onnxruntime import *  # noqa: F403
from tandem.onnxruntime._errors import *  # noqa: F403
