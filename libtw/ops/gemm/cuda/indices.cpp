#include "ops/gemm/cuda/indices.h"

#include "backend/cuda/per_device.h"
#include "ops/gemm/cuda/kernels.h"

namespace tw::cuda {
namespace {

// In the CPU's memory, which the GPU writes over the bus.
struct Mailbox {
  IndexFault *on_host;
  std::byte *on_device;
};

constinit PerDevice<Mailbox> mailboxes;

const Mailbox &mailbox_of(const Queue &queue) {
  return mailboxes.get(queue.device().index, [&] {
    void *memory = nullptr;
    Address address = 0;
    check(queue.api().allocate_on_host(&memory, sizeof(IndexFault), kPortableAndMapped),
          "allocate pinned memory");
    check(queue.api().address_on_device(&address, memory, 0), "map pinned memory");
    return std::make_unique<Mailbox>(Mailbox{new (memory) IndexFault{}, pointer_to(address)});
  });
}

}  // namespace

// An unsigned index that looks negative is out of range either way.
void check_index_dtype(const View &indices, std::string_view role) {
  if (indices.item_size() < 4) {
    fail(TW_ERR_DTYPE, role, " is ", indices, ", but on a GPU indices have 32 or 64 bits");
  }
}

Bytes checked_indices(const Queue &queue, const View &indices, int64_t limit) {
  const Kernel kernel = Kernels::of(queue.device()).ready(queue, helper_kernel(Family::Indices));
  Bytes rows = allocate(queue, indices.count() * int64_t{sizeof(int32_t)}, Lifetime::Call);
  launch_indices(queue, kernel, indices, limit, rows.data, mailbox_of(queue).on_device);
  return rows;
}

void prepare_indices(const Queue &queue) { mailbox_of(queue); }

void report_bad_index(const Device &device) {
  const Mailbox *const mailbox = mailboxes.find(device.index);
  if (!mailbox) return;
  const std::atomic_ref happened(mailbox->on_host->happened), index(mailbox->on_host->index);
  if (happened == 0 || happened.exchange(0) == 0) return;
  fail(TW_ERR_INDEX, "an earlier product on ", name_of(device.id()), " had the index ",
       index.load(), " in its gather or scatter, which is out of range; it left that row out");
}

}  // namespace tw::cuda
