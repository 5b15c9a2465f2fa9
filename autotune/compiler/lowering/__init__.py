"""A schedule to loop IR, through merge lattices and level iterators."""
