"""The run loop, the Gibbs engine, and the PyMC graphs and step method."""
