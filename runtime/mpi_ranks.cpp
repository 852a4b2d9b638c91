// A module of its own, so that the program starts where there is no MPI. An error inside MPI ends the whole job.
#include <mpi.h>

#include <algorithm>
#include <exception>

#include "kernels/collective/ranks.hpp"

namespace {

class MpiRanks final : public rondo::Ranks {
 public:
  MpiRanks() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    MPI_Comm_rank(MPI_COMM_WORLD, &index);
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, index, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &index_on_machine);
    MPI_Comm_free(&machine);
  }

  ~MpiRanks() override {
    if (std::uncaught_exceptions() == 0) MPI_Finalize();  // which waits for all ranks
  }

  void sum(std::span<float> values) const override {
    constexpr std::size_t kMost = 1 << 28;  // MPI counts in ints
    for (std::size_t first = 0; first < values.size(); first += kMost) {
      MPI_Allreduce(MPI_IN_PLACE, &values[first], static_cast<int>(std::min(values.size() - first, kMost)), MPI_FLOAT,
                    MPI_SUM, MPI_COMM_WORLD);
    }
  }

  void broadcast(std::span<std::byte> bytes) const override {
    MPI_Bcast(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, 0, MPI_COMM_WORLD);
  }
};

}  // namespace

extern "C" rondo::Ranks* rondo_join_ranks() { return new MpiRanks; }
