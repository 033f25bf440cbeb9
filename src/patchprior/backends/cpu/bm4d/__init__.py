"""BM4D: collaborative filtering of groups of cubes, which follow the motion between planes."""
