// NCCL's groups of sends and receives. Nothing is buffered, so a send waits for its receive.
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
  require(!find<Stream>(Handle(stream)).capture, ncclInvalidUsage, "the peer cannot be known to capture too");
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
  for (const auto& t : group->exchange->transfers) communicator.member->clique->connected.insert({t->from, t->to, t->sends});
  return ncclInProgress;
}

inline void post(Clique& clique, const std::shared_ptr<Transfer>& own) {
  auto& partners = clique.posted[{own->from, own->to, !own->sends}];
  if (partners.empty()) return clique.posted[{own->from, own->to, own->sends}].push_back(own);
  Transfer &partner = *partners.front(), &send = own->sends ? *own : partner, &receive = own->sends ? partner : *own;
  send.done = receive.done = true;
  send.mismatched = receive.mismatched = send.bytes != receive.bytes;
  if (!send.mismatched) std::memcpy(reinterpret_cast<void*>(receive.address), reinterpret_cast<void*>(send.address), send.bytes);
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
    require(!t->mismatched, LaunchFailed, "a send and its receive differ in size");
    if (exchange.member->aborted) clique.posted.erase({t->from, t->to, t->sends});
    done &= t->done;
  }
  return done || exchange.member->aborted;
}

// The first transfer from one rank to another is in progress until both have asked for it.
inline ncclResult_t poll(ncclComm_t handle) {
  Communicator& communicator = communicatorOf(handle);
  const Clique& clique = *communicator.member->clique;
  if (int(clique.deviceOfRank.size()) < clique.size) return ncclInProgress;
  if (clique.sharesDevice) return ncclResult_t(complain("ncclCommInitRankConfig", {ncclInvalidUsage, "two ranks have one device"}));
  communicator.joined = true;
  const std::shared_ptr<Exchange> exchange = communicator.pending;
  if (!exchange) return ncclSuccess;
  if (!std::exchange(communicator.polled, true)) return ncclInProgress;
  for (const auto& t : exchange->transfers) {
    if (!clique.connected.count({t->from, t->to, !t->sends})) return ncclInProgress;
  }
  communicator.pending = nullptr;
  submit(exchange->stream, {[] {}, exchange->uses, [exchange] { return isOver(*exchange); }});
  return ncclSuccess;
}

}  // namespace standin
