"""Where verdicts draw their lines."""

LEVEL = 0.05  # of significance
STRONG_AUROC = 0.75  # with no finding, an interval that reaches it has not ruled out a strong one
