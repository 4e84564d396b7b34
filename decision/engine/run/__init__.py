"""Running the circuits on rows of inputs."""
