"""Reading a thread's earlier turns."""
