#include "isolation/remote_program.hpp"

#include <algorithm>
#include <cstring>

#include "base/elements.hpp"
#include "isolation/graph_message.hpp"

namespace tandem::isolation {
namespace {

Message compilation(TandemDevice* device, const TandemGraph& graph, const TandemOpenShapes* open) {
  Message request = Message::of(open != nullptr ? Call::kCompileOpen : Call::kCompile, device);
  put_graph(request, graph);
  if (open != nullptr) put_open_shapes(request, graph, *open);
  return request;
}

std::vector<void*> inputs_then_outputs(const TandemArguments& arguments) {
  std::vector<void*> buffers(arguments.inputs, arguments.inputs + arguments.input_count);
  buffers.insert(buffers.end(), arguments.outputs, arguments.outputs + arguments.output_count);
  return buffers;
}

RemoteQueue& queue_of(const TandemArguments& arguments) {
  return *reinterpret_cast<RemoteQueue*>(arguments.queue);
}

}  // namespace

StagingLayout::StagingLayout(const TandemGraph& graph) {
  for (const std::span values :
       {std::span(graph.inputs, graph.input_count), std::span(graph.outputs, graph.output_count)}) {
    for (const std::uint32_t value : values) {
      arguments.push_back({bytes, bytes_of(*graph.values[value])});
      bytes += (arguments.back().bytes + kAlignment - 1) / kAlignment * kAlignment;
    }
  }
}

RemoteProgram::RemoteProgram(RemoteDevice& device, const TandemGraph& graph,
                             const TandemOpenShapes* open)
    : has_host_memory_(device.has_host_memory()),
      device_(device.revived()),
      program_(device_->process, compilation(device_->handle, graph, open), Call::kDestroyProgram,
               {&graph}),
      first_layout_(graph) {}

RemoteInstance::RemoteInstance(const RemoteProgram& program)
    : program_(program),
      layout_(program.first_layout_),
      instance_(program.program_.process,
                Message::of(Call::kCreateInstance, program.program_.handle),
                Call::kDestroyInstance) {
  if (!program.has_host_memory_) return;
  grow_staging();
  own_queue_.emplace(instance_.process, Message::of(Call::kCreateQueue, program.device_->handle),
                     Call::kDestroyQueue);
}

void RemoteInstance::grow_staging() {
  if (layout_.bytes <= staging_bytes_) return;
  // Its pages cost nothing until they are used.
  const std::size_t bytes = std::max(layout_.bytes, 2 * staging_bytes_);
  staging_ = instance_.process->share(bytes);
  staging_bytes_ = bytes;
}

void RemoteInstance::reshape(const TandemGraph& graph) {
  Message request = Message::of(Call::kReshape, instance_.handle);
  put_graph(request, graph);
  instance_.process->call(request, {&graph});
  layout_ = StagingLayout(graph);
  if (program_.has_host_memory_) grow_staging();
}

Message RemoteInstance::command(Call call, TandemQueue* queue, const TandemArguments& arguments,
                                const std::vector<void*>& buffers) const {
  Message request = Message::of(call, instance_.handle, queue);
  request.put_array(buffers.data(), arguments.input_count);
  request.put_array(buffers.data() + arguments.input_count, arguments.output_count);
  return request;
}

Message RemoteInstance::on_buffers(Call call, const TandemArguments& arguments) const {
  const RemoteQueue& queue = queue_of(arguments);
  instance_.within(queue.process());
  std::vector<void*> buffers = inputs_then_outputs(arguments);
  for (void*& buffer : buffers)
    buffer = static_cast<RemoteBuffer*>(buffer)->within(queue.process());
  return command(call, queue.handle(), arguments, buffers);
}

Message RemoteInstance::run_on_host_memory(Call call, const TandemArguments& arguments) {
  ChildProcess& process = *instance_.process;
  const std::vector<void*> here = inputs_then_outputs(arguments);
  std::vector<void*> there(here.size());
  std::vector<std::size_t> staged_outputs;
  for (std::size_t i = 0; i < here.size(); ++i) {
    const auto [offset, bytes] = layout_.arguments[i];
    there[i] = process.address_in_child(here[i], bytes);
    if (there[i] != nullptr) continue;
    there[i] = process.address_in_child(staging_.get() + offset, bytes);
    if (i < arguments.input_count) {
      std::memcpy(staging_.get() + offset, here[i], bytes);
    } else {
      staged_outputs.push_back(i);
    }
  }
  TandemQueue* queue = own_queue_ ? own_queue_->handle : nullptr;
  Message request = command(call, queue, arguments, there);
  if (queue != nullptr) request.put(Call::kFinish, queue);
  Message results = process.call(request);
  for (const std::size_t i : staged_outputs) {
    const auto [offset, bytes] = layout_.arguments[i];
    std::memcpy(here[i], staging_.get() + offset, bytes);
  }
  return results;
}

void RemoteInstance::run(const TandemArguments& arguments) {
  if (program_.has_host_memory_) {
    run_on_host_memory(Call::kRun, arguments);
  } else {
    queue_of(arguments).add(on_buffers(Call::kRun, arguments));
  }
}

Message RemoteInstance::profile(const TandemArguments& arguments) {
  if (program_.has_host_memory_) return run_on_host_memory(Call::kProfile, arguments);
  // Apart from the queue's commands, because a refusal to profile is no failure of the queue.
  queue_of(arguments).flush({});
  return instance_.process->call(on_buffers(Call::kProfile, arguments));
}

}  // namespace tandem::isolation
