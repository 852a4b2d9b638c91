#include "profiling/kernel_records.hpp"

#include <cupti.h>
#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <utility>

namespace rondo::profiling {
namespace {

/// CUPTI is loaded on first use: Nsight brings its own copy, and nothing but a profile should need it installed.
void* cupti_symbol(const char* name) {
  static void* const library = [] {
    void* handle = dlopen(RONDO_CUPTI_LIBRARY, RTLD_NOW);
    if (handle == nullptr) throw std::runtime_error(std::string("a profile needs CUPTI: ") + dlerror());
    return handle;
  }();
  return dlsym(library, name);
}

#define RONDO_CUPTI(function) reinterpret_cast<decltype(&(function))>(cupti_symbol(#function))

void check(CUptiResult status) {
  if (status == CUPTI_SUCCESS) return;
  const char* text = "unknown error";
  RONDO_CUPTI(cuptiGetResultString)(status, &text);
  throw std::runtime_error(std::string("CUPTI failed: ") + text);
}

/// The function's own name, without namespaces, template arguments and parameters.
std::string short_name(const char* mangled) {
  char* demangled = abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
  std::string name = demangled == nullptr ? mangled : demangled;
  std::free(demangled);
  const std::string unnamed = "(anonymous namespace)";
  for (auto at = name.find(unnamed); at != std::string::npos; at = name.find(unnamed)) name.erase(at, unnamed.size());
  name.resize(std::min(name.find_first_of("<("), name.size()));
  return name.substr(name.find_last_of(": ") + 1);
}

// CUPTI's callbacks take no argument of ours, and may come from a thread of its own.
std::mutex records_lock;
std::vector<KernelRecord> records;

void lend_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records) {
  *bytes = 1 << 22;
  *buffer = new std::uint8_t[*bytes];
  *most_records = 0;
}

void read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer, std::size_t /*bytes*/,
                 std::size_t used) {
  const std::scoped_lock lock(records_lock);
  CUpti_Activity* activity = nullptr;
  while (RONDO_CUPTI(cuptiActivityGetNextRecord)(buffer, used, &activity) == CUPTI_SUCCESS) {
    if (activity->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel10*>(activity);
    records.push_back(
        {short_name(kernel.name), static_cast<std::uint32_t>(kernel.graphNodeId), kernel.start, kernel.end});
  }
  delete[] buffer;
}

}  // namespace

KernelRecorder::KernelRecorder() {
  check(RONDO_CUPTI(cuptiActivityRegisterCallbacks)(lend_buffer, read_buffer));
  check(RONDO_CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the library
KernelRecorder::~KernelRecorder() { RONDO_CUPTI(cuptiActivityDisable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL); }

std::vector<KernelRecord> KernelRecorder::take() {
  check(RONDO_CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  const std::scoped_lock lock(records_lock);
  return std::exchange(records, {});
}

// The upper half of an id names the graph, and changes when that is instantiated.
std::uint32_t KernelRecorder::number_of(void* graph_node) {
  std::uint64_t id = 0;
  check(RONDO_CUPTI(cuptiGetGraphNodeId)(static_cast<CUgraphNode>(graph_node), &id));
  return static_cast<std::uint32_t>(id);
}

}  // namespace rondo::profiling
