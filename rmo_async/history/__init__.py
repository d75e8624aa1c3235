"""A leaderboard over time: its runs, and what changed from one to another."""
