"""Times that come from outside: cron expressions, time zones and the Retry-After header."""
