"""Labelled impressions from logs that hold something else: counts, or no labels at all."""
