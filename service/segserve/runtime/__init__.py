"""Where the networks run: in this process, or in Triton."""
