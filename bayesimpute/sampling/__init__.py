"""The run loop, and the samplers that it drives."""
