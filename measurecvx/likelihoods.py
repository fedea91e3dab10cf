"""Likelihoods of common models. Each is a log kernel, with one entry a subject, for `mc.npmle` or `mu.log_expect`."""

from measurecvx.kernels.likelihoods.censored import censored
from measurecvx.kernels.likelihoods.counts import binomial, poisson
from measurecvx.kernels.likelihoods.normal import normal
from measurecvx.mixtures.repeated import repeated

__all__ = ["binomial", "censored", "normal", "poisson", "repeated"]
