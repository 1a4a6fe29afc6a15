"""The layouts of all that Python and native code both touch."""
