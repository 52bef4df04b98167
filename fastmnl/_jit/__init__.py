"""JIT decorators, the kernel cache, intrinsics and SIGINT handling. Only this package uses Numba's private API."""
