"""What an application needs on a cluster manager: YARN's containers and files, and compiled kernels."""
