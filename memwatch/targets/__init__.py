"""From what the user typed to the targets that workers load."""
