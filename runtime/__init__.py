"""The protocol core, server, client and transports. All that depends on a revision comes from `generated`."""
