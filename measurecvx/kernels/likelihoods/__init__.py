"""The likelihoods of `mc.likelihoods` as kernels, and the compression of their rows."""
