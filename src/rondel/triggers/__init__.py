"""What wakes runs: cron ticks, webhooks and inbox rows."""
