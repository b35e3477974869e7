"""From a block of episodes to a meta-gradient. Engines own the inner loop and its derivative."""
