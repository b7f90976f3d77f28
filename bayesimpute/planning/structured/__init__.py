"""Planning for clusters, time, survival, groups and gaps not at random."""
