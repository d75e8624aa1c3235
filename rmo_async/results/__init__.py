"""The parts that results are made of."""
