"""From a formula and a frame to the checked arrays that a score works on."""
