"""File names that are needed without the code that reads them."""

ACTIVATIONS_FILE = "activations.safetensors"
