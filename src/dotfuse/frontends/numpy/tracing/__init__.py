"""Following a function's steps, to record it whole or to run it lazily."""
