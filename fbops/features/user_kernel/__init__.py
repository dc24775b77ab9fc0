"""Features that users write in CUDA C or OpenCL C. kernels/user/ holds the preludes."""

from fbops.features.user_kernel.function import Kernel, kernel
from fbops.features.user_kernel.kind import UserKernel

__all__ = ["Kernel", "UserKernel", "kernel"]
