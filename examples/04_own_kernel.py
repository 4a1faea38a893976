"""Write a kernel: solve Kepler's equation for a million orbits, each for as many iterations as it needs."""

import numpy as np

from abreast import kernel as K


@K.kernel
def kepler(mean_anomaly, eccentricity, out):
    i = K.index()
    anomaly, error = K.Var(mean_anomaly[i]), K.Var(1.0)
    for _ in K.while_any(lambda: abs(error.value) > 1e-5, limit=20):
        sine, cosine = K.sincos(anomaly.value)
        error.value = anomaly.value - eccentricity * sine - mean_anomaly[i]
        anomaly.value -= error.value / (1.0 - eccentricity * cosine)
    out[i] = anomaly.value


mean_anomaly = np.linspace(0, 2 * np.pi, 1_000_000, dtype=np.float32)
anomaly = np.empty_like(mean_anomaly)
kepler.launch(len(anomaly), mean_anomaly, 0.6, anomaly)
print("largest residual:", abs(anomaly - 0.6 * np.sin(anomaly) - mean_anomaly).max())
