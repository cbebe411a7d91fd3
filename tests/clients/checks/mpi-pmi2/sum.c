#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  int rank, size, neighbours, total;
  MPI_Comm node;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (argc > 1 && rank == size - 1) MPI_Abort(MPI_COMM_WORLD, 7);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_size(node, &neighbours);
  int square = (rank + 1) * (rank + 1);
  MPI_Allreduce(&square, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("%d/%d on %s with %d: %d\n", rank, size, getenv("SLURMD_NODENAME"), neighbours, total);
  MPI_Comm_free(&node);
  return MPI_Finalize();
}
