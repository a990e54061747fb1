"""What `tandem.onnxruntime` and `tandem.litert` share."""
