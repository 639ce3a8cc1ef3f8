"""What the engine earns, and what a policy would have earned."""
