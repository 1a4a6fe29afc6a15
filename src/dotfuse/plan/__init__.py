"""From a graph and a target to loop nests, tiles, tasks and buffers."""
