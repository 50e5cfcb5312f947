"""The ring. driver.py has the eleven steps."""
