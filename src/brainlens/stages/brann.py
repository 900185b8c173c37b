"""A one-layer network with Bayesian regularization (MacKay 1992, Foresee and Hagan 1997)."""

from dataclasses import dataclass

import numpy as np

_BLOCK_ROWS = 1000


@dataclass(frozen=True)
class Brann:
    """It minimizes beta times the summed squared errors plus alpha times the squared weights."""

    first: np.ndarray  # (features + 1, hidden)
    second: np.ndarray  # (hidden + 1, outputs)
    covariance: np.ndarray  # Of the weights, by Laplace's approximation.
    alpha: float
    beta: float

    def predict(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each output's mean, and its variance from the weights' doubt and from noise."""
        slopes = _jacobian(self.first, self.second, features)
        doubt = ((slopes @ self.covariance) * slopes).sum(1).reshape(len(features), -1)
        return _outputs(self.first, self.second, features), doubt + 1 / (2 * self.beta)


def fit_brann(
    features: np.ndarray,
    targets: np.ndarray,
    hidden: int,
    *,
    rounds: int = 30,
    evidence: bool = True,
) -> Brann:
    """Levenberg-Marquardt steps. Without `evidence` it is a plain MLP, with no doubt of its own."""
    rng, split = np.random.default_rng(0), (features.shape[1] + 1) * hidden
    count = split + (hidden + 1) * targets.shape[1]
    weights = rng.normal(0, 0.5 / np.sqrt(features.shape[1] + 1), count)
    alpha, beta, damping, identity = 1e-3, 1.0, 1.0, np.eye(count)

    def layers(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return flat[:split].reshape(-1, hidden), flat[split:].reshape(hidden + 1, -1)

    def loss(flat: np.ndarray) -> float:
        return (
            beta * np.square(_outputs(*layers(flat), features) - targets).sum()
            + alpha * flat @ flat
        )

    for turn in range(rounds):
        errors = _outputs(*layers(weights), features) - targets
        curvature, slope = np.zeros((count, count)), np.zeros(count)
        for start in range(0, len(features), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            jacobian = _jacobian(*layers(weights), features[rows])
            curvature += jacobian.T @ jacobian
            slope += jacobian.T @ errors[rows].ravel()
        # The evidence rule holds only near a minimum, so the first steps go without it.
        if evidence and turn >= min(5, rounds // 2):
            gamma = count - alpha * np.trace(np.linalg.inv(beta * curvature + alpha * identity))
            alpha = gamma / (2 * weights @ weights + 1e-9)
            beta = min(max(errors.size - gamma, 1) / (2 * np.square(errors).sum() + 1e-9), 1e4)
        before, gradient = loss(weights), beta * slope + alpha * weights
        for _ in range(10):
            hessian = beta * (curvature + damping * identity) + alpha * identity
            tried = weights - np.linalg.solve(hessian, gradient)
            if loss(tried) < before:
                weights, damping = tried, damping / 5
                break
            damping = min(damping * 5, 1e8)
    covariance = np.linalg.inv(2 * (beta * curvature + alpha * identity)) * evidence
    return Brann(*layers(weights), covariance, float(alpha), float(beta))


def _with_ones(values: np.ndarray) -> np.ndarray:
    return np.column_stack([values, np.ones(len(values))])


def _outputs(first: np.ndarray, second: np.ndarray, features: np.ndarray) -> np.ndarray:
    return _with_ones(np.tanh(_with_ones(features) @ first)) @ second


def _jacobian(first: np.ndarray, second: np.ndarray, features: np.ndarray) -> np.ndarray:
    """(samples times outputs, weights)"""
    inputs = _with_ones(features)
    hidden, outputs = np.tanh(inputs @ first), second.shape[1]
    back = (1 - hidden**2)[:, None, None, :] * second[:-1].T[None, :, None, :]
    by_first = inputs[:, None, :, None] * back
    by_second = _with_ones(hidden)[:, None, :, None] * np.eye(outputs)[None, :, None, :]
    return np.hstack([part.reshape(len(inputs) * outputs, -1) for part in (by_first, by_second)])
