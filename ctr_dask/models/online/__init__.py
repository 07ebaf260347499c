"""Logistic regression with a learning rate for each weight."""
