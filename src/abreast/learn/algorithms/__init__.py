"""The learning algorithms, one in each file, and what they share."""
