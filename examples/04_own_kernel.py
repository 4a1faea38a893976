"""Write a kernel: solve Kepler's equation for a million orbits, each for as many iterations as it needs.

The equation is M = E − e sin E, for the mean anomaly M, the eccentricity e and the unknown eccentric anomaly E.
"""

import numpy as np

from abreast import kernel as K


@K.kernel
def kepler(mean_anomaly, eccentricity, out):
    i = K.index()  # This function describes the work of one orbit, and i says which.
    anomaly = K.Var(mean_anomaly[i])
    residual = K.Var(1.0)
    # Newton's method. An orbit that has converged sits out while its neighbours in the SIMD register go on.
    for _ in K.while_any(lambda: abs(residual.value) > 1e-5, limit=20):
        sine, cosine = K.sincos(anomaly.value)
        residual.value = anomaly.value - eccentricity * sine - mean_anomaly[i]
        anomaly.value -= residual.value / (1.0 - eccentricity * cosine)
    out[i] = anomaly.value


mean_anomaly = np.linspace(0, 2 * np.pi, 1_000_000, dtype=np.float32)
anomaly = np.empty_like(mean_anomaly)
kepler.launch(len(anomaly), mean_anomaly, 0.6, anomaly)

largest_residual = abs(anomaly - 0.6 * np.sin(anomaly) - mean_anomaly).max()
print("largest residual:", largest_residual)
assert largest_residual < 1e-5
