"""The layer study as one would first write it: one eager pass, then LIBLINEAR, PCA and t-SNE at full width.

python plain_probe.py ATT_FOLDER VGG16.safetensors
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from liblinear import liblinearutil
from openTSNE import TSNE
from PIL import Image
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

LAYERS = {
    17: "features.16",
    25: "features.24",
    31: "features.30",
    32: "pre_logits.fc1",
    35: "pre_logits.fc2",
    38: "head.fc",
}

folder, weights = sys.argv[1:]
paths = sorted(Path(folder).glob("*/*"), key=lambda path: (path.parent.name, int(path.stem)))
labels = np.unique([path.parent.name for path in paths], return_inverse=True)[1]
train = np.array([int(path.stem) <= 5 for path in paths])
device = "cuda" if torch.cuda.is_available() else "cpu"
network = timm.create_model("vgg16", checkpoint_path=weights).eval().to(device)
features = {layer: [] for layer in LAYERS}
for layer, name in LAYERS.items():
    network.get_submodule(name).register_forward_hook(
        lambda _module, _input, out, rows=features[layer]: rows.append(out.flatten(1).cpu().numpy().copy())
    )

with torch.no_grad():
    for first in range(0, len(paths), 32):
        images = [
            Image.open(path).convert("RGB").resize((224, 224), Image.BILINEAR) for path in paths[first : first + 32]
        ]
        batch = (np.stack(images) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        network(torch.tensor(batch, dtype=torch.float32).permute(0, 3, 1, 2).contiguous().to(device))

for layer in LAYERS:
    rows = normalize(np.concatenate(features.pop(layer)))
    model = liblinearutil.train(labels[train], sparse.csr_matrix(rows[train], dtype=float), "-s 1 -c 10 -q")
    guesses = liblinearutil.predict([], sparse.csr_matrix(rows[~train], dtype=float), model, "-q")[0]
    TSNE(3, perplexity=30, negative_gradient_method="bh", n_jobs=-1).fit(PCA(50).fit_transform(rows))
    print(layer, f"{np.mean(guesses != labels[~train]):.1%}")
