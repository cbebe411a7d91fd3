# Helpers for client checks, sourced before each one.
set -o errtrace
trap 'echo "line $LINENO failed: $BASH_COMMAND" >&2' ERR

# Has PyTorch's ranks meet on a free port of the loopback interface.
meet_on_loopback() {
  MASTER_PORT=$(python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  export MASTER_ADDR=127.0.0.1 MASTER_PORT GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1
  export RES_OPTIONS=attempts:0 # PyTorch would ask DNS for the names of its loopback peers.
}
