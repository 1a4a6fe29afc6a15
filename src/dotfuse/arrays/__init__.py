"""Array logic over nodes, written once for the front ends and the passes. Importing it gives `Node` its operators."""

from dotfuse.arrays import elementwise  # noqa: F401
