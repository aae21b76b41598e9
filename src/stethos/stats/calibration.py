"""From a score to a probability, at any base rate."""

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.special import expit, logit

from stethos.stats.measures import Array


class Calibration(BaseModel):
    """slope x score + intercept is the log of the likelihood ratio."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    slope: float
    intercept: float

    def probabilities(self, scores: Array, base_rate: float) -> Array:
        return expit(self.slope * scores.astype(np.float64) + self.intercept + logit(base_rate))


def calibrate(scores: Array, positive: Array) -> Calibration:
    """Platt's scaling. His softened targets keep the slope finite where the classes separate."""
    from sklearn.linear_model import LogisticRegression

    uninformative = Calibration(slope=0, intercept=0)
    centre, spread = float(scores.mean()), float(scores.std())
    if not spread:
        return uninformative
    ones, zeros = positive.sum(), (~positive).sum()
    targets = np.where(positive, (ones + 1) / (ones + 2), 1 / (zeros + 2))
    fitted = LogisticRegression(C=1e6).fit(
        np.tile((scores - centre) / spread, 2)[:, None],
        np.repeat([1, 0], len(scores)),
        np.concatenate([targets, 1 - targets]),
    )
    slope = float(fitted.coef_[0, 0]) / spread
    intercept = float(fitted.intercept_[0]) - slope * centre - np.log(ones / zeros)
    return Calibration(slope=slope, intercept=intercept) if slope > 0 else uninformative
