"""Trees: grown by LightGBM, and scored as flat arrays."""
