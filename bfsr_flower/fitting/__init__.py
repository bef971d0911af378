"""Takes a whole formula to the mode of its posterior, at one site or over all of them."""
