"""Probe your own torch module: python examples/own_network.py PHOTOS"""

import sys

import torch
from torch import nn

import transferface

torch.manual_seed(0)  # random weights here; load your trained ones instead
network = nn.Sequential(nn.Conv2d(3, 16, 5), nn.ReLU(), nn.MaxPool2d(4), nn.Conv2d(16, 32, 3), nn.ReLU())
feed = transferface.Input(size=(64, 64), mean=(128, 128, 128), std=(64, 64, 64))

result = transferface.probe(sys.argv[1], "all", model=network, input=feed, shots=2, pcanet=False)
for layer in result["layers"]:
    print(layer["index"], layer["name"], layer["shape"], f"{layer['error']:.1%}")
