"""What an oracle is: its interface, its limits, its faults and its batches."""
