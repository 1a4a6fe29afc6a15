"""LLVM IR for planned kernels."""
