"""The journal's vocabulary: its entries, and the state that they fold into. Nothing here does I/O."""
