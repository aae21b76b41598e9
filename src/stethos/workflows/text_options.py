"""The options of a study that decides for itself which tokens and layers it works on."""

from stethos.workflows.options import FileOptions, ModelOptions, PromptOptions, RunOptions


class TextOptions(RunOptions, ModelOptions, FileOptions, PromptOptions, total=False):
    """All that a study needs to give texts to a model."""
