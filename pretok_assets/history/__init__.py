"""What the run that a recipe continues has trained on and held out."""
