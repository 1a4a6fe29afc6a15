"""From a kernel's spec to machine code in the process."""
