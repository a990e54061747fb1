"""Makes `import onnxruntime` give `tandem.onnxruntime`."""

import sys

import tandem.onnxruntime
from tandem._stand_ins.installing import take_over

# The real package's tools, such as its quantiser, are plain Python, and run on top of the stand-in.
take_over(__name__, __file__, tandem.onnxruntime.__path__)
sys.modules[__name__] = tandem.onnxruntime
