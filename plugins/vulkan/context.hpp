// An open device, and its queues.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "hardware.hpp"

namespace tandem::vulkan {

class Context : public sdk::Object {
 public:
  /// One of the device's queues, which several of the host's may share.
  struct Lane {
    VkQueue queue = nullptr;
    std::mutex mutex;
  };

  /// Those that Vulkan 1.0 lacks, or has under other names.
  struct Functions {
    PFN_vkWaitSemaphores wait_for_semaphores;
    PFN_vkGetSemaphoreCounterValue get_semaphore_value;
    PFN_vkGetBufferDeviceAddress get_buffer_address;  ///< Not for basic shaders.
  };

  explicit Context(Hardware hardware);

  const Hardware& hardware() const { return hardware_; }
  VkDevice device() const { return device_.get(); }
  const Functions& functions() const { return functions_; }
  /// Each in turn.
  Lane& next_lane() { return lanes_[turn_++ % lanes_.size()]; }

 private:
  Hardware hardware_;
  std::deque<Lane> lanes_;
  std::shared_ptr<VkDevice_T> device_;
  Functions functions_{};
  std::atomic<std::size_t> turn_ = 0;
};

}  // namespace tandem::vulkan
