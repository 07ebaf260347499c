"""Reading, writing and generating click logs."""
