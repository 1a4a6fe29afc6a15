"""Loading code, the native call path, threads, memory and caches."""
