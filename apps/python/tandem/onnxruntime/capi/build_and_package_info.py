"""Programs look here for the version of CUDA, which a build for the CPU does not have."""

from tandem.onnxruntime._process import INTERFACE_VERSION

package_name = "onnxruntime"
__version__ = INTERFACE_VERSION
