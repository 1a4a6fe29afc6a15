"""Plans that serve more than the call that they were made for."""
