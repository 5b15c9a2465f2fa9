"""What the front ends share: compiling, caching, specialising and calling."""
