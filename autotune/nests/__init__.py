"""The nest tree, which says what runs in what order, and the rewrites that every schedule goes through."""
