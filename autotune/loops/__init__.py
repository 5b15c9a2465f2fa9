"""The loop IR: its nodes, and how to build, walk and print them."""
