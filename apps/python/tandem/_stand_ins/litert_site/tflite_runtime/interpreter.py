"""Makes `import tflite_runtime.interpreter` give `tandem.litert`."""

import sys

import tandem.litert

sys.modules[__name__] = tandem.litert
