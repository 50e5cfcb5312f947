"""What has been spent, and what is reserved against the spend caps."""
