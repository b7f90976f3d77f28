"""The compiled Gibbs sampler."""
