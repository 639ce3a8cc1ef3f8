"""From examples to each channel's personal model: how a customer's attributes move the odds of each action."""
