"""OpenAI-compatible servers, as writers and embedders."""
