#include "profiling/nvtx.hpp"

#if RONDO_WITH_CUDA
#include <nvtx3/nvtx3.hpp>
#endif

namespace rondo::profiling {

#if RONDO_WITH_CUDA

namespace {

struct Domain {
  static constexpr const char* name = "rondo";  // NOLINT(readability-identifier-naming): NVTX asks for this name
};

const nvtx3::domain& domain() { return nvtx3::domain::get<Domain>(); }

}  // namespace

Range::Range(const std::string& name) { nvtxDomainRangePushEx(domain(), nvtx3::event_attributes(name).get()); }

Range::Range(const std::string& name, std::int64_t payload) {
  nvtxDomainRangePushEx(domain(), nvtx3::event_attributes(name, nvtx3::payload(payload)).get());
}

Range::~Range() { nvtxDomainRangePop(domain()); }

#else  // NVTX comes with the toolkit, and so do the profilers that read it.

Range::Range(const std::string& /*name*/) {}
Range::Range(const std::string& /*name*/, std::int64_t /*payload*/) {}
Range::~Range() = default;

#endif

}  // namespace rondo::profiling
