"""What a training script expects, read from its text. Nothing of the user's is imported or run, so all is a guess."""
