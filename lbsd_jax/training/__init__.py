"""The one trainer: students, the step, devices, the loop, checkpoints and scoring."""
