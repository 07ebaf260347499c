"""Encoded rows on a cluster: the split, filters, blocks and the store."""
