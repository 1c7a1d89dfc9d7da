// Stand-ins for three libraries, with just the part that makes torch_npu abort in PyTorch's CUDA build.
#include <cstdlib>
#include <string>
#include <unordered_set>

namespace c10 {
namespace CachingAllocator {
struct AcceleratorAllocatorConfig {
    static std::unordered_set<std::string> &getMutableKeys();
};
}  // namespace CachingAllocator
}  // namespace c10
using Config = c10::CachingAllocator::AcceleratorAllocatorConfig;

#ifdef C10
std::unordered_set<std::string> &Config::getMutableKeys() {
    static std::unordered_set<std::string> keys{"max_split_size_mb"};
    return keys;
}

extern "C" int has_option(const char *name) { return Config::getMutableKeys().count(name); }
#else
// An allocator, CUDA's or torch_npu's.
__attribute__((constructor)) static void register_options() {
    for (const char *name : {"per_process_memory_fraction", "pinned_reserve_segment_size_mb"})
        if (!Config::getMutableKeys().insert(name).second) abort();
}
#endif
