"""Policies for `engine = "policy"`: give them as `policy.model`, or return one from `fit`."""

from fbops.engines.policy.actions import EXPOSURES, Decision, action
from fbops.engines.policy.folds import Training
from fbops.engines.policy.models import Function, Given, Onnx
from fbops.engines.policy.networks import DQN, PPO, Supervised
from fbops.engines.policy.records import PORTFOLIO

__all__ = [
    "DQN",
    "EXPOSURES",
    "PORTFOLIO",
    "PPO",
    "Decision",
    "Function",
    "Given",
    "Onnx",
    "Supervised",
    "Training",
    "action",
]
