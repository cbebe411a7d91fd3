"""The wire format: the .proto files and the stubs that `protos/generate` makes of them."""
