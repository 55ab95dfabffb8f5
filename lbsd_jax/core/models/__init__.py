"""The layers that backbones and methods share, and the pretrained encoders."""
