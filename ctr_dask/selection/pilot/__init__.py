"""The pilot: one bounded rehearsal on a sample of the training rows settles steps and crosses."""
