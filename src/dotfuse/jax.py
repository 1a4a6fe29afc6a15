"""`dotfuse.jax.jit` stands where `jax.jit` stood."""

from dotfuse.frontends.jax.jit import jit

__all__ = ["jit"]
