"""What can be answered without the image, and how the priors differ between splits."""
