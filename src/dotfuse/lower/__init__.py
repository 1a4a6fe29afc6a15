"""From a graph to loop nests: fusion, inlining and the sharing of memory."""
