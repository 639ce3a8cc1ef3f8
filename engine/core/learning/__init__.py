"""From counts to beliefs and reach caps."""
