"""Pretrained networks and their inference. All modules but `identity` import torch."""
