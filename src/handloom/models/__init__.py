"""The networks and their checkpoints. They hold mathematics only: sharding and compiling are done to them."""
