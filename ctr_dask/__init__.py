"""Calibrated click models from logs larger than memory."""
