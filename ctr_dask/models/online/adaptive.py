"""Logistic regression with a learning rate per weight."""

import numpy as np
from numpy import float32, ndarray

from ctr_dask.models.online import kernels
from ctr_dask.models.online.base import OnlineClassifier, Part
from ctr_dask.models.online.kernels import CsrRows, Proximal
from ctr_dask.models.validation import check_range


class AdaGradClassifier(OnlineClassifier):
    """Logistic regression by AdaGrad: w -= rate * g / sqrt(1 + the sum of g² so far).

    Parameters
    ----------
    rate : float
        The learning rate, which is also the longest step a weight can take.
    alpha : float
        Each row adds alpha / 2 * w² to its loss, for the weights that it touches.

    Examples
    --------
    >>> model = AdaGradClassifier().fit([[1, 0], [0, 1]], ["skip", "click"])
    >>> model.predict([[0, 1]]).tolist()
    ['click']
    """

    def __init__(self, *, rate: float = 0.06, alpha: float = 0.0) -> None:
        self.rate = rate
        self.alpha = alpha

    def _train(self, rows: CsrRows, clicked: ndarray, weight: ndarray) -> float:
        rate, alpha = float32(self.rate), float32(self.alpha)
        return kernels.adagrad_pass(rows, clicked, weight, self.table_, rate, alpha)

    def _margins(self, rows: CsrRows) -> ndarray:
        return kernels.linear_margins(rows, self.coef_[0], float(self.intercept_[0]))


class FTRLClassifier(OnlineClassifier):
    """Logistic regression by FTRL-Proximal (McMahan et al., 2013), whose L1 gives exact zeros.

    `coef_` is worked out from the learner's state each time it is read.

    Parameters
    ----------
    rate, beta : float
        A weight's learning rate is rate / (beta + sqrt(the sum of its g² so far)).
    l1, l2 : float
        Penalties l1 * |w| + l2 / 2 * w² on the sum of all rows' losses, not on their mean.
    alpha : float
        Each row adds alpha / 2 * w² to its loss, for the weights that it touches.

    Examples
    --------
    A column seen once has too little evidence to overcome `l1`:

    >>> model = FTRLClassifier(l1=1).fit([[1, 1]] + [[1, 0]] * 8 + [[0, 0]], [1] * 9 + [0])
    >>> (model.coef_ != 0).tolist()
    [[True, False]]
    """

    def __init__(
        self,
        *,
        rate: float = 0.07,
        beta: float = 0.5,
        l1: float = 0.25,
        l2: float = 0.0,
        alpha: float = 0.0,
    ) -> None:
        self.rate = rate
        self.beta = beta
        self.l1 = l1
        self.l2 = l2
        self.alpha = alpha

    @property
    def coef_(self) -> ndarray:
        """The weights, of shape (1, n_features)."""
        return kernels.ftrl_weights(self.table_[:-1], self._settings())[np.newaxis]

    @property
    def intercept_(self) -> ndarray:
        """The intercept, of shape (1,). It is never penalised."""
        unpenalised = self._settings()._replace(l1=float32(0), l2=float32(0))
        return kernels.ftrl_weights(self.table_[-1:], unpenalised)

    def _settings(self) -> Proximal:
        return Proximal(*map(float32, (self.rate, self.beta, self.l1, self.l2)))

    def check_parameters(self) -> None:
        super().check_parameters()
        check_range("beta", self.beta)
        check_range("l1", self.l1, closed=True)
        check_range("l2", self.l2, closed=True)

    def _train(self, rows: CsrRows, clicked: ndarray, weight: ndarray) -> float:
        alpha = float32(self.alpha)
        return kernels.ftrl_pass(rows, clicked, weight, self.table_, self._settings(), alpha)

    def _margins(self, rows: CsrRows) -> ndarray:
        return kernels.ftrl_margins(rows, self.table_, self._settings(), float(self.intercept_[0]))

    def _z_per_weight(self) -> ndarray:
        scale = -(self.beta + np.sqrt(self.table_[:, 1:])) / self.rate
        scale[:-1] -= self.l2
        return scale

    def _parts(self) -> dict[str, Part]:
        # Copies merge as weights before L1, so that evidence below the threshold adds up too.
        weights = self.table_[:, :1] / self._z_per_weight()
        return {"linear": Part(weights, self.table_[:, 1], self.rate)}

    def _adopt(self, parts: dict[str, Part]) -> None:
        self.table_[:, :1] = parts["linear"].weights * self._z_per_weight()
