"""Ask a language model what it knows."""
