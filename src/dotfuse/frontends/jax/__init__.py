"""JAX functions, traced to jaxprs and translated to graphs."""
