"""Object detectors, their adaptation by Box Re-Ranking, and their scores. No I/O beyond bytes, and no Ray."""
