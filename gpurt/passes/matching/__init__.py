"""What the fusions find their patterns with."""
