"""Forgeline's speed as ratios to a peer, measured in one run with the outputs checked."""
