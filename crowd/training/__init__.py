"""The maths of training: crops, targets, losses, the step and validation. No files and no Ray."""
