"""Array logic over nodes, written once for every front end."""
