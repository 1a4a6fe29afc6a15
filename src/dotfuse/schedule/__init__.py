"""How each nest runs. Every choice is a small value that comes from the cost model, and can be forced."""
