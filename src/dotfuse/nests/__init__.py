"""The loop-nest IR: what each kernel computes, before any choice of how."""
