"""What is wrong with a design: errors where no estimate is right, and warnings."""
