"""Loss, accuracy and other figures that a script prints, read from its log."""
