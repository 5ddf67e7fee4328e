"""Nets written once, to be built from Tidemill's `nn` or from PyTorch's."""


def mlp(nn):
    return nn.Sequential(nn.Linear(20, 30), nn.ReLU(), nn.Linear(30, 15), nn.Tanh(), nn.Linear(15, 10))


def convolutional(nn):
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(1024, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def tied(nn):
    twice = nn.Linear(8, 8)
    return nn.Sequential(nn.Linear(20, 8), nn.ReLU(), twice, nn.ReLU(), twice, nn.Linear(8, 10))


def assorted(nn):
    return nn.Sequential(
        *(nn.Conv2d(3, 4, (3, 2), stride=2, padding=1), nn.LeakyReLU(0.2), nn.AvgPool2d(2, 1, 1)),
        *(nn.LayerNorm((4, 6, 5)), nn.Conv2d(4, 2, 3, padding="same", bias=False), nn.GELU()),
        *(nn.MaxPool2d(3, 2, 1), nn.Flatten(2), nn.Linear(9, 6), nn.ELU(), nn.Flatten(), nn.SiLU()),
        *(nn.Linear(12, 9), nn.Softplus(), nn.LayerNorm(9), nn.Sigmoid(), nn.Linear(9, 10), nn.LogSoftmax(1)),
    )


INPUT_SHAPES = {mlp: (20,), convolutional: (1, 28, 28), tied: (20,), assorted: (3, 9, 7)}
