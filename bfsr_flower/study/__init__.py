"""The coordinator: handshake, search and posterior, as one dialogue with the sites."""
