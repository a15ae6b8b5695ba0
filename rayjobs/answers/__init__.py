"""From a row a frame to how many, where and when: cameras, clock time, dead feeds, summaries and periods."""
