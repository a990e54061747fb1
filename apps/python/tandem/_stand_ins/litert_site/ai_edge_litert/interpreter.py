"""Makes `import ai_edge_litert.interpreter` give `tandem.litert`."""

import sys

import tandem.litert

sys.modules[__name__] = tandem.litert
