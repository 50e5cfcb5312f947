"""The commands that work on runs: one message, a chat, a batch, a server and a worker."""
