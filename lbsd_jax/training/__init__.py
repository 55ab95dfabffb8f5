"""The one trainer: tasks, recipes, devices, the loop, checkpoints, runs and studies."""
