"""The default detector. It trains with torch, and scores with ONNX Runtime alone."""
