// Captured work, and its replay.
#pragma once
#include "streams.h"

namespace standin {

struct Recording : Object {
  std::vector<Work> work;
  std::set<Handle> uses;
};

struct Graph : Recording {};

// An instance outlives its graph.
struct Instance : Recording {};

inline bool isCaptured(Handle handle) {
  bool captured = false;
  forEach<Recording>([&](Recording& recording) { captured |= recording.uses.count(handle); });
  return captured;
}

inline void beginCapture(Handle handle, int mode) {
  constexpr int ThisThread = 1;
  Stream& stream = find<Stream>(handle);
  requireSoundDevice();
  require(mode == ThisThread, InvalidValue, "in any other mode a capture disturbs other threads, or checks nothing");
  require(!stream.capture, IllegalState, "the stream is being captured already");
  stream.capture = std::make_unique<Capture>();
}

// A capture is over even if the call that ends it fails.
inline std::unique_ptr<Capture> takeCapture(Handle handle, Handle* graph) {
  *graph = 0;
  Stream& stream = find<Stream>(handle);
  require(bool(stream.capture), IllegalState, "the stream is not being captured");
  require(stream.capture->thread == std::this_thread::get_id(), CaptureOnWrongThread, "another thread began the capture");
  return std::move(stream.capture);
}

inline void endCapture(Handle stream, Handle* graph) {
  const auto capture = takeCapture(stream, graph);
  require(!capture->invalidated, CaptureInvalidated, "an earlier call has spoiled the capture");
  Graph& made = add<Graph>(graph);
  made.work = std::move(capture->work);
  for (Work& work : made.work) {
    work.uses.erase(stream);
    made.uses.insert(work.uses.begin(), work.uses.end());
  }
}

inline void instantiate(Handle* handle, Handle graphHandle, std::uint64_t flags) {
  require(flags == 0, InvalidValue, "the flags are unknown");
  const Graph& graph = find<Graph>(graphHandle);
  forbidExchanges();
  Instance& instance = add<Instance>(handle);
  instance.work = graph.work, instance.uses = graph.uses;
}

inline void launchGraph(Handle handle, Handle stream) {
  const Instance& instance = find<Instance>(handle);
  forbidCapture(find<Stream>(stream));
  for (Handle used : instance.uses) require(state.objects.count(used), InvalidValue, "the graph uses what has been given back");
  for (const Work& work : instance.work) {
    Work replay = work.again ? work.again() : Work{[&work] { work.run(); }, work.uses};
    replay.uses.insert(handle);
    submit(stream, std::move(replay));
  }
}

}  // namespace standin
