"""What outbound decisions remember: repeats, budgets and contacts."""
