"""Pretrained networks, their numbered layers, and running them up to a cut."""
