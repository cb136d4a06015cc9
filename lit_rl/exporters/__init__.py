"""`export`: policies as ONNX files and plain state dicts."""
