"""An anomaly score from hierarchical temporal memory. kernels/anomaly/ holds the algorithm."""

from fbops.features.anomaly.detector import AnomalyDetector, anomaly_score
from fbops.features.anomaly.kind import Anomaly

__all__ = ["Anomaly", "AnomalyDetector", "anomaly_score"]
