"""Text in which each line names its own columns: JSON Lines, Vowpal Wabbit, libsvm and libffm."""
