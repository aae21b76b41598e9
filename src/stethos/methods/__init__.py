"""Tensors in, fitted objects out."""
