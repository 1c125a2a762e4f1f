"""What memwatch knows about each machine-learning framework, behind one protocol."""
