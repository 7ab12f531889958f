"""Fit PCANet on 200 AT&T faces and transform all 400, at 96x96 since the peer needs squares.

python pcanet.py ATT_FOLDER [CHECKOUT of github.com/moetayuko/PCANet_pytorch]
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

images = np.stack([Image.open(path).resize((96, 96)) for path in sorted(Path(sys.argv[1]).glob("*/*"))])
if len(sys.argv) == 2:
    from transferface import PCANet

    print(PCANet().fit(images[::2]).transform(images).shape)
else:
    import torch

    def eig(matrix, eigenvectors):
        """The peer calls a function that torch has dropped."""
        values, vectors = torch.linalg.eigh(matrix)
        return torch.stack([values, 0 * values], 1), vectors

    torch.eig = eig
    sys.path[0] = sys.argv[2]
    from pcanet.pcanet import PCANet

    network, planes = PCANet([25, 8], 5, 8, 0.5, [4, 2, 1]), torch.tensor(images[:, None], dtype=torch.float32)
    print(torch.cat([network.extract_features(planes[::2]), network.extract_features(planes[1::2], False)]).shape)
