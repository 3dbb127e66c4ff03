"""Readers of tubs, bags, videos and image directories, and the tub writer."""
