"""Context from bidirectional LSTMs that sweep a feature map (ReNet, Visin et al. 2015)."""

from torch import Tensor, nn


class SweepLSTM(nn.Module):
    """Runs along rows, columns and, in 3-D, slices. Each sweep is added to the map."""

    def __init__(self, ndim: int, width: int) -> None:
        super().__init__()
        self.sweeps = nn.ModuleList(
            nn.LSTM(width, width // 2, bidirectional=True) for _ in range(ndim)
        )

    def forward(self, features: Tensor) -> Tensor:
        for axis, sweep in enumerate(self.sweeps, 2):
            order = [axis, 0, *(other for other in range(2, features.ndim) if other != axis), 1]
            lines = features.permute(order)
            swept = sweep(lines.flatten(1, -2))[0].reshape(lines.shape)
            features = features + swept.permute([order.index(n) for n in range(len(order))])
        return features
