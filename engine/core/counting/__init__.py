"""From impressions and responses to exact counts."""
