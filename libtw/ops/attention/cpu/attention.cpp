// Divides attention into tasks. A task takes some rows of one group of heads. If a group has too
// few rows to divide, tasks take parts of its keys instead, and their results are merged.
#include "ops/attention/cpu/attention.h"

#include <cmath>

#include "backend/cpu/thread_pool.h"
#include "ops/attention/cpu/rows.h"

namespace tw::attention {
namespace {

// In multiply-adds.
constexpr double kWorkPerThread = 1 << 18;
// Reading a key from memory takes about as long as multiplying it by this many rows.
constexpr int64_t kLeastRowsOfWork = 16;
// With more tasks than threads, a thread that starts late or has longer ranges delays no other.
constexpr int64_t kTasksPerThread = 4;

// The parts depend only on the operands, so that the result is the same for any number of threads.
constexpr int64_t kMostRowsToSplit = 16, kKeysForOnePart = 32, kMostSplitTasks = 64;

int64_t rows_per_group(const Dims &q, const Dims &v) { return q[1] / v[1] * q[2]; }

// Into how many parts to split `keys` keys of each group. One thread merges the parts, so their
// number grows only with the square root of the keys.
int64_t count_parts(const Dims &q, const Dims &v, int64_t keys) {
  if (rows_per_group(q, v) > kMostRowsToSplit) return 1;
  const auto parts = static_cast<int64_t>(std::sqrt(static_cast<double>(keys / kKeysForOnePart)));
  return std::max<int64_t>(std::min(parts, kMostSplitTasks / (v[0] * v[1])), 1);
}

template <class T>
class Driver {
 public:
  Driver(const Operands &operands, const Scoring &scoring, const Kernels &kernels)
      : operands_(operands),
        scoring_(scoring),
        groups_(operands.v.shape[0] * operands.v.shape[1]),
        rows_(rows_per_group(operands.q.shape, operands.v.shape)),
        size_(operands.v.shape[3]),
        scale_(scoring.scale.value_or(1 / std::sqrt(static_cast<double>(operands.q.shape[3])))),
        kernel_(rows_ <= kernels.few_queries.tile_rows ? kernels.few_queries
                                                       : kernels.many_queries) {}

  void run(T *workspace, int max_threads) const {
    // The rows of each group that may be split are narrowed once, for all of its parts.
    Row narrowed[kMostSplitTasks / 2 * kMostRowsToSplit];
    const int64_t keys = rows_ <= kMostRowsToSplit ? longest_range(narrowed) : operands_.k.shape[2];
    const double work = static_cast<double>(groups_ * std::max(rows_, kLeastRowsOfWork)) *
                        static_cast<double>(keys) *
                        static_cast<double>(operands_.k.shape[3] + size_);
    const auto threads =
        static_cast<int>(std::clamp<double>(work / kWorkPerThread, 1, max_threads));
    const int64_t parts = count_parts(operands_.q.shape, operands_.v.shape, keys);
    if (parts > 1) {
      split_keys(parts, narrowed, workspace, threads);
    } else {
      split_rows(threads);
    }
  }

 private:
  // The most keys that a row visits. A static cache has many more. If there are few enough groups
  // to split, this leaves their rows in `narrowed`.
  int64_t longest_range(Row *narrowed) const {
    const bool may_split = groups_ <= kMostSplitTasks / 2;
    int64_t longest = 0;
    for (int64_t index = 0; index < groups_; ++index) {
      const std::span<Row> rows(narrowed + (may_split ? index * rows_ : 0), rows_);
      Group<T>(operands_, index).describe(0, rows);
      if (may_split) narrow<T>(rows);
      for (const Row &row : rows) longest = std::max(longest, row.end - row.begin);
    }
    return longest;
  }

  Task task_for(const Group<T> &group, Row *rows, int64_t count) const {
    return {rows, static_cast<int>(count), group.keys(), group.values(), scale_, scoring_.cap};
  }

  // The keys of `row` that the part with that number visits.
  static Row part_of(Row row, int64_t part, int64_t parts) {
    const int64_t length = round_up(ceil_div(row.end - row.begin, parts), kPartMultiple);
    row.begin += part * length;
    row.end = std::min(row.end, row.begin + length);
    if (row.end <= row.begin) row.begin = row.end = 0;
    return row;
  }

  // The rows of `matrix` that `row` visits.
  static Matrix visited(Matrix matrix, const Row &row) {
    matrix.data += row.begin * matrix.stride;
    matrix.rows = row.end - row.begin;
    return matrix;
  }

  // Calls `body(task, rows, scratch)`, where `rows` has room for the rows of any task.
  template <class Body>
  void for_each_task(int64_t count, int64_t most_rows, int threads, const Body &body) const {
    const int64_t bytes = kernel_.scratch_bytes(task_for({operands_, 0}, nullptr, most_rows));
    share_tasks(count, threads, bytes, [&](Tasks &tasks, std::byte *scratch) {
      Row rows[kMostRows];
      while (const std::optional<int64_t> task = tasks.next()) body(*task, rows, scratch);
    });
  }

  void split_rows(int threads) const {
    const int64_t tile = kernel_.tile_rows, tiles = ceil_div(rows_, tile);
    const int64_t wanted = threads > 1 ? ceil_div(threads * kTasksPerThread, groups_) : 1;
    const int64_t shares = std::clamp(wanted, ceil_div(rows_, kMostRows), tiles);
    const int64_t each = tiles / shares, extra = tiles % shares;
    const auto start_of = [&](int64_t share) {
      return std::min((share * each + std::min(share, extra)) * tile, rows_);
    };
    const auto body = [&](int64_t task, Row *memory, std::byte *scratch) {
      const Group<T> group(operands_, task / shares);
      const int64_t first = start_of(task % shares);
      const std::span<Row> rows(memory, start_of(task % shares + 1) - first);
      group.describe(first, rows);
      narrow<T>(rows);
      Task work = task_for(group, memory, std::ssize(rows));
      if (task + 1 < groups_ * shares) {
        const Group<T> next(operands_, (task + 1) / shares);
        work.ahead = {group.rows_in(operands_.out, first, work.count),
                      next.rows_in(operands_.q, start_of((task + 1) % shares), work.count),
                      next.keys(), next.values()};
      }
      kernel_.run(work, scratch);
      group.complete(first, rows, scoring_);
    };
    for_each_task(groups_ * shares, start_of(1), threads, body);
  }

  void split_keys(int64_t parts, Row *narrowed, T *workspace, int threads) const {
    // Each row of each task leaves its weighted mean, its peak and its total.
    const auto partial = [&](int64_t task, int64_t row) {
      return workspace + (task * rows_ + row) * (size_ + 2);
    };
    for_each_task(groups_ * parts, rows_, threads,
                  [&](int64_t task, Row *rows, std::byte *scratch) {
                    const Group<T> group(operands_, task / parts);
                    const auto row_of = [&](int64_t number, int64_t row) {
                      return part_of(narrowed[number / parts * rows_ + row], number % parts, parts);
                    };
                    for (int64_t i = 0; i < rows_; ++i) {
                      rows[i] = row_of(task, i);
                      rows[i].out = reinterpret_cast<std::byte *>(partial(task, i));
                    }
                    Task work = task_for(group, rows, rows_);
                    if (task + 1 < groups_ * parts) {
                      const Group<T> next(operands_, (task + 1) / parts);
                      work.ahead.keys = visited(next.keys(), row_of(task + 1, 0));
                      work.ahead.values = visited(next.values(), row_of(task + 1, 0));
                    }
                    kernel_.run(work, scratch);
                    for (int64_t i = 0; i < rows_; ++i) {
                      partial(task, i)[size_] = static_cast<T>(rows[i].peak);
                      partial(task, i)[size_ + 1] = static_cast<T>(rows[i].total);
                    }
                  });

    for (int64_t index = 0; index < groups_; ++index) {
      Row *const rows = narrowed + index * rows_;
      for (int64_t i = 0; i < rows_; ++i) {
        rows[i].peak = -std::numeric_limits<double>::infinity();
        rows[i].total = 0;
        for (int64_t task = index * parts; task < (index + 1) * parts; ++task) {
          const T *const mean = partial(task, i);
          merge(rows[i], mean, mean[size_], mean[size_ + 1], size_);
        }
      }
      Group<T>(operands_, index).complete(0, std::span(rows, rows_), scoring_);
    }
  }

  // Parts are whole vectors of keys on every instruction set.
  static constexpr int64_t kPartMultiple = 16;

  const Operands &operands_;
  const Scoring &scoring_;
  const int64_t groups_, rows_, size_;
  const double scale_;
  const Kernel &kernel_;
};

}  // namespace

int64_t workspace_size(const Dims &q, const Dims &v) {
  if (q[0] == 0 || q[1] == 0 || q[2] == 0 || v[3] == 0) return 0;
  const int64_t parts = count_parts(q, v, v[2]);
  return parts > 1 ? (Checked(v[3] + 2) * parts * q[0] * q[1] * q[2]).or_max() : 0;
}

void attend(const Operands &operands, const Scoring &scoring, std::byte *workspace,
            const Cpu &cpu) {
  const KernelTable &table = compiled_for_base<KernelTable>(*cpu.set);
  const auto run = [&]<class T>(const Kernels &kernels, T *memory) {
    Driver<T>(operands, scoring, kernels).run(memory, cpu.threads);
  };
  if (operands.out.dtype == TW_FLOAT32) {
    run(table.float32, reinterpret_cast<float *>(workspace));
  } else {
    run(table.float64, reinterpret_cast<double *>(workspace));
  }
}

}  // namespace tw::attention
