"""The fixes that are too long for their rules, and what several of them share."""
