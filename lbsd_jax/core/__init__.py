"""The papers as pure functions: the models, the methods, their losses and the step."""
