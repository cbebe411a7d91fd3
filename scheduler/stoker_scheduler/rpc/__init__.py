"""The controller's gRPC services: one for users, one for nodes."""
