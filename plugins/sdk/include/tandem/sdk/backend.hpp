// The classes that a C++ plugin implements. plugin.h has the contract of each method. A synchronous
// device on host memory needs only Backend, Device::compile, Program and Instance::run.
#pragma once

#include <tandem/plugin.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <tandem/sdk/failure.hpp>
#include <tandem/sdk/graph.hpp>
#include <tandem/sdk/open_shapes.hpp>
#include <utility>
#include <vector>

namespace tandem::sdk {

/// Base of the objects that the host holds by handle, which therefore never move.
class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;
};

class Buffer : public Object {};

class Queue : public Object {
 public:
  virtual std::uint64_t signal() = 0;
  /// False when the time ran out.
  virtual bool wait(std::uint64_t ticket, std::uint64_t timeout_ns) = 0;

  virtual void write(Buffer& /*buffer*/, const void* /*source*/, std::size_t /*bytes*/) {
    throw Unsupported("this queue cannot write buffers");
  }
  virtual void read(Buffer& /*buffer*/, void* /*destination*/, std::size_t /*bytes*/) {
    throw Unsupported("this queue cannot read buffers");
  }
  virtual void copy(Buffer& /*source*/, std::size_t /*source_offset*/, Buffer& /*target*/,
                    std::size_t /*target_offset*/, std::size_t /*bytes*/) {
    throw Unsupported("this queue cannot copy between buffers");
  }
  virtual void* map(Buffer& /*buffer*/, std::int32_t /*access*/) {
    throw Unsupported("this queue cannot map buffers");
  }
  virtual void unmap(Buffer& /*buffer*/) { throw Unsupported("this queue cannot map buffers"); }
};

class Arguments {
 public:
  explicit Arguments(const TandemArguments& raw) : raw_(&raw) {}

  std::size_t input_count() const { return raw_->input_count; }
  std::size_t output_count() const { return raw_->output_count; }

  /// On a device with host memory.
  template <class T>
  const T* input(std::size_t i) const {
    return reinterpret_cast<const T*>(raw_->inputs[i]);
  }
  template <class T>
  T* output(std::size_t i) const {
    return reinterpret_cast<T*>(raw_->outputs[i]);
  }

  /// On any other device, as the plugin's own classes.
  template <class OwnBuffer>
  OwnBuffer& input_buffer(std::size_t i) const {
    return static_cast<OwnBuffer&>(*reinterpret_cast<Buffer*>(raw_->inputs[i]));
  }
  template <class OwnBuffer>
  OwnBuffer& output_buffer(std::size_t i) const {
    return static_cast<OwnBuffer&>(*reinterpret_cast<Buffer*>(raw_->outputs[i]));
  }
  template <class OwnQueue>
  OwnQueue& queue() const {
    return static_cast<OwnQueue&>(*reinterpret_cast<Queue*>(raw_->queue));
  }

 private:
  const TandemArguments* raw_;
};

struct StepTime {
  std::vector<std::uint32_t> nodes;
  std::string method;
  double nanoseconds = 0;
};

class Instance : public Object {
 public:
  virtual void run(const Arguments& arguments) = 0;
  virtual std::vector<StepTime> profile(const Arguments& /*arguments*/) {
    throw Unsupported("this plugin does not time its steps");
  }
  /// Only on a program from Device::compile_open. Unsupported declines this one shape.
  virtual void reshape(const Graph& /*graph*/) { throw Unsupported("its programs have one shape"); }
};

class Program : public Object {
 public:
  virtual std::unique_ptr<Instance> instantiate() const = 0;
};

class Device : public Object {
 public:
  virtual std::unique_ptr<Program> compile(const Graph& graph) = 0;
  /// One program for all shapes, whose instances take Instance::reshape. After Unsupported, the
  /// host calls `compile` for each shape.
  virtual std::unique_ptr<Program> compile_open(const Graph& /*graph*/,
                                                const OpenShapes& /*open*/) {
    throw Unsupported("its programs have one shape");
  }

  /// Null for a synchronous device on host memory.
  virtual std::unique_ptr<Queue> create_queue() { return nullptr; }
  virtual std::unique_ptr<Buffer> allocate(std::size_t /*bytes*/) {
    throw Unsupported("this device has no buffers");
  }
  virtual std::unique_ptr<Buffer> import(void* /*address*/, std::size_t /*bytes*/,
                                         std::int32_t /*access*/) {
    throw Unsupported("this device cannot import host memory");
  }
  virtual void* allocate_pinned(std::size_t /*bytes*/) {
    throw Unsupported("this device has no pinned memory");
  }
  virtual void release_pinned(void* /*address*/) noexcept {}
  /// Gives the bytes that are left within the limit.
  virtual std::uint64_t limit_memory(std::uint64_t /*most*/) {
    throw Unsupported("this device does not count its memory");
  }
};

struct DeviceInfo {
  std::string description;
  std::string hardware = "cpu";
  std::int32_t kind = TANDEM_KIND_CPU;
  std::int32_t memory = TANDEM_MEMORY_HOST;
  std::uint32_t flags = 0;
};

struct Support {
  static Support yes(double cost_ns) { return {true, cost_ns, {}, 0, {}}; }
  static Support no(std::string reason) { return {false, 0, std::move(reason), 0, {}}; }

  bool supported = false;
  double cost_ns = 0;
  std::string reason;
  std::uint32_t group = 0;
  std::vector<std::string> followed_hints;  ///< By name.
};

struct ResultShape {
  std::int32_t type = TANDEM_FLOAT32;
  std::vector<std::int64_t> dims;
};

/// A derived class has a constructor that takes (Host, Options&).
class Backend : public Object {
 public:
  /// Asked once.
  virtual std::vector<DeviceInfo> devices() = 0;
  /// Must read each attribute that it knows; see Node.
  virtual Support query(std::uint32_t device, const Graph& graph, const Node& node) = 0;
  virtual std::unique_ptr<Device> open(std::uint32_t device) = 0;
  /// One for each output of a custom operator, which `node` does not describe yet.
  virtual std::vector<ResultShape> describe_results(std::uint32_t /*device*/,
                                                    const Node& /*node*/) {
    throw Unsupported("its plugin does not describe the results of custom operators");
  }
};

}  // namespace tandem::sdk
