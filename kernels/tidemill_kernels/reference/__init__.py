"""Every kernel once, against `backend.xp`: the definition that the fused kernels are tested against."""
