"""Which worker holds which run or job."""
