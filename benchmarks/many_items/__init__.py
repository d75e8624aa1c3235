"""The best few of many texts, on one prompt."""
