"""Loading code, the native call path, threads, memory and caches."""

from dotfuse.runtime.system import require_supported_system

require_supported_system()
