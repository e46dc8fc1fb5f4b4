// NCCL's groups of sends and receives, and all-gathers, which are made of those. Nothing is buffered, so a send waits for its receive.
#pragma once
#include <utility>

#include "communicators.h"

namespace standin {

struct Group {
  ncclComm_t communicator = nullptr;
  std::shared_ptr<Exchange> exchange = std::make_shared<Exchange>();
};

inline thread_local std::unique_ptr<Group> openGroup;

inline void startGroup() {
  require(!openGroup, ncclInvalidUsage, "the thread is in a group already");
  openGroup = std::make_unique<Group>();
}

inline void addTransfer(bool sends, const void* buffer, std::size_t count, ncclDataType_t type, int peer, ncclComm_t handle, cudaStream_t stream) {
  require(bool(openGroup), ncclInvalidUsage, "the thread is in no group");
  Communicator& communicator = communicatorOf(handle);
  Exchange& exchange = *openGroup->exchange;
  const int rank = communicator.member->rank;
  require(communicator.device == currentDevice, ncclInvalidUsage, "the communicator's device is not current");
  require(communicator.joined && !communicator.pending, ncclInvalidUsage, "a call is still in progress");
  require(!exchange.member || (openGroup->communicator == handle && exchange.stream == Handle(stream)), ncclInvalidUsage,
          "a group has one communicator and one stream");
  require(!communicator.member->aborted, ncclInvalidUsage, "the communicator is being aborted");
  find<Stream>(Handle(stream));
  require(type == ncclFloat32 && count > 0, ncclInvalidArgument, "there are no floats to move");
  require(peer >= 0 && peer < communicator.member->clique->size && peer != rank, ncclInvalidArgument, "there is no such peer");
  const Handle address = Handle(buffer), memory = holderOf<DeviceMemory>(address, count * sizeof(float));
  require(memory && state.objects[memory]->device == currentDevice, ncclInvalidArgument, "the buffer is not within this device's memory");

  openGroup->communicator = handle, communicator.inGroup = true;
  exchange.member = communicator.member, exchange.stream = Handle(stream);
  exchange.uses.insert({memory, Handle(handle)});
  exchange.transfers.push_back(std::make_shared<Transfer>(Transfer{sends, sends ? rank : peer, sends ? peer : rank, address, count * sizeof(float)}));
}

// A group is over even if the call that ends it fails.
inline std::unique_ptr<Group> takeGroup() {
  require(bool(openGroup), ncclInvalidUsage, "the thread is in no group");
  std::unique_ptr<Group> group = std::move(openGroup);
  if (group->communicator) communicatorOf(group->communicator).inGroup = false;
  return group;
}

inline ncclResult_t endGroup() {
  const auto group = takeGroup();
  if (!group->communicator) return ncclSuccess;
  Communicator& communicator = communicatorOf(group->communicator);
  communicator.pending = group->exchange, communicator.polled = false;
  for (const auto& t : group->exchange->transfers) communicator.member->clique->connected[t->gathers].insert({t->from, t->to, t->sends});
  return ncclInProgress;
}

inline ncclResult_t allGather(const void* own, void* all, std::size_t count, ncclDataType_t type, ncclComm_t handle, cudaStream_t stream) {
  const Member& member = *communicatorOf(handle).member;
  const auto piece = [&](int rank) { return static_cast<float*>(all) + rank * count; };
  require(own == piece(member.rank), ncclInvalidArgument, "the all-gather is not in place");
  startGroup();
  try {
    for (int peer = 0; peer < member.clique->size; peer++) {
      if (peer == member.rank) continue;
      addTransfer(true, own, count, type, peer, handle, stream);
      addTransfer(false, piece(peer), count, type, peer, handle, stream);
    }
  } catch (const Refusal&) {
    takeGroup();
    throw;
  }
  for (const auto& t : openGroup->exchange->transfers) t->gathers = true;
  return endGroup();
}

inline const char* mismatchOf(const Transfer& a, const Transfer& b) {
  if (a.gathers != b.gathers) return "an all-gather has met a send or a receive";
  if (!a.captured != !b.captured) return "a captured operation has met one that was not captured";
  if (a.captured != b.captured) return "operations from different captures have met";
  return a.bytes != b.bytes ? "a send and its receive differ in size" : nullptr;
}

inline void post(Clique& clique, const std::shared_ptr<Transfer>& own) {
  auto& partners = clique.posted[{own->from, own->to, !own->sends}];
  if (partners.empty()) return clique.posted[{own->from, own->to, own->sends}].push_back(own);
  Transfer &partner = *partners.front(), &send = own->sends ? *own : partner, &receive = own->sends ? partner : *own;
  send.done = receive.done = true;
  send.mismatch = receive.mismatch = mismatchOf(send, receive);
  if (!send.mismatch) std::memcpy(reinterpret_cast<void*>(receive.address), reinterpret_cast<void*>(send.address), send.bytes);
  partners.pop_front();
}

// As on a card, an aborted exchange waits for no one and reports nothing, but may still send what its buffers hold.
inline bool isOver(Exchange& exchange) {
  Clique& clique = *exchange.member->clique;
  if (!std::exchange(exchange.posted, true)) {
    for (const auto& t : exchange.transfers) post(clique, t);
  }
  bool done = true;
  for (const auto& t : exchange.transfers) {
    require(!t->mismatch, LaunchFailed, t->mismatch);
    if (exchange.member->aborted) clique.posted.erase({t->from, t->to, t->sends});
    done &= t->done;
  }
  return done || exchange.member->aborted;
}

// Each piece of work has transfers of its own.
inline Work workOf(const Exchange& model) {
  const auto exchange = std::make_shared<Exchange>(model);
  for (auto& t : exchange->transfers) t = std::make_shared<Transfer>(*t);
  return {[] {}, model.uses, [exchange] { return isOver(*exchange); }, [model] { return workOf(model); }};
}

// The first transfer from one rank to another is in progress until both have asked for it.
inline ncclResult_t poll(ncclComm_t handle) {
  Communicator& communicator = communicatorOf(handle);
  Clique& clique = *communicator.member->clique;
  if (int(clique.deviceOfRank.size()) < clique.size) return ncclInProgress;
  if (clique.sharesDevice) return ncclResult_t(complain("ncclCommInitRankConfig", {ncclInvalidUsage, "two ranks have one device"}));
  communicator.joined = true;
  const std::shared_ptr<Exchange> exchange = communicator.pending;
  if (!exchange) return ncclSuccess;
  if (!std::exchange(communicator.polled, true)) return ncclInProgress;
  for (const auto& t : exchange->transfers) {
    if (!clique.connected[t->gathers].count({t->from, t->to, !t->sends})) return ncclInProgress;
  }
  communicator.pending = nullptr;
  if (find<Stream>(exchange->stream).capture) {
    for (const auto& t : exchange->transfers) t->captured = ++clique.captured[{t->from, t->to, t->sends}];
  }
  submit(exchange->stream, workOf(*exchange));
  return ncclSuccess;
}

}  // namespace standin
