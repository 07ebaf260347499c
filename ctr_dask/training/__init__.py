"""Drivers that train and judge models over stored partitions."""
