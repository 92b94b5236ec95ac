"""Each stage beside the stock library, on the same weights and inputs."""
