"""The page for people, and the figures behind it."""
