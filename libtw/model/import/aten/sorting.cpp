// The operators that order, search or accumulate along a dimension.
#include "model/graph/primitives/sorting.h"

#include <cmath>

#include "model/import/aten/subscripts.h"

namespace tw::model {
namespace {

// Sorting rows takes one sort for each column.
constexpr int64_t kMostSortedColumns = 64;

Value sorted_positions(Value x, int64_t dim, Order order = Order::Ascending) {
  return argsort(x, dim, order, x.size(dim));
}

Value sorted(Value x, int64_t dim) { return take_along(x, dim, sorted_positions(x, dim)); }

// Returns the elements of "self" at the positions that `find(x, dim)` gives, and those positions.
template <class Find>
std::vector<Value> pick(const Call &call, bool keeps_dim, const Find &find) {
  const Value self = call.tensor("self"), x = as_sequence(self);
  const int dim = x.dim(call.integer("dim", -1));
  const Value positions = find(x, dim);
  std::vector<Value> results = {take_along(x, dim, positions), positions};
  if (self.ndim() > 0 && keeps_dim) return results;
  for (Value &result : results) {
    if (self.ndim() > 0 || result.size(0) == 1) result = squeeze(result, dim);
  }
  return results;
}

// As pick(), for an operator that finds one position.
template <class Find>
std::vector<Value> pick_one(const Call &call, const Find &find) {
  return pick(call, call.flag("keepdim", false), find);
}

std::vector<Value> lower_sort(const Call &call) {
  const Order order = call.flag("descending", false) ? Order::Descending : Order::Ascending;
  return pick(call, true, [&](Value x, int dim) { return sorted_positions(x, dim, order); });
}

// A reduction finds the values faster than a search for their positions, which are often unused.
std::vector<Value> lower_extreme(const Call &call, Order order) {
  const Value x = as_sequence(call.widened("self"));
  const Value values = reduce(order == Order::Descending ? Combine::Maximum : Combine::Minimum, x,
                              {x.dim(call.integer("dim"))});
  const Value positions =
      pick_one(call, [&](Value y, int dim) { return argsort(y, dim, order, 1); })[1];
  return {reshape(values, positions.shape()), positions};
}

Value lower_extreme_position(const Call &call, Order order) {
  if (call.has("dim")) return lower_extreme(call, order)[1];
  const Value x = call.tensor("self");
  return reshape(argsort(flatten(x), 0, order, 1),
                 Shape(call.flag("keepdim", false) ? x.ndim() : 0, 1));
}

Value count_numbers(Value x, int dim) { return sum(cast(equal(x, x), TW_INT64), {dim}); }

// The lower median's position, or the first NaN's unless NaN is ignored.
Value median_position(const Call &call, Value x, int dim) {
  const Value numbers = count_numbers(x, dim), middle = maximum(numbers - 1, 0) / 2;
  const Value has_nan = numbers < from_size(call.graph(), x.size(dim));
  const Value rank = call.name() == "nanmedian" ? middle : where(has_nan, numbers, middle);
  return take_along(sorted_positions(x, dim), dim, rank);
}

// The last position of the least of the most frequent values.
Value mode_position(Value x, int dim) {
  x = move_dim(x, dim, -1);
  const Value order = sorted_positions(x, -1), values = take_along(x, -1, order);
  const Value ends = search(values, values, true);
  const Value best = argsort(ends - search(values, values, false), -1, Order::Descending, 1);
  return move_dim(take_along(order, -1, take_along(ends, -1, best) - 1), -1, dim);
}

Value lower_quantile(const Call &call) {
  const Value self = call.widened("self"), q = call.operand("q");
  const Value x = call.has("dim") ? as_sequence(self) : flatten(self);
  const int dim = x.dim(call.integer("dim", 0));
  const Value values = sorted(move_dim(x, dim, -1), -1);
  const Value numbers = count_numbers(values, -1), last = from_size(call.graph(), x.size(dim) - 1);
  const Value counted = flatten(q) * maximum(numbers - 1, 0);
  const Value rank = call.name() == "nanquantile" ? counted : where(numbers <= last, last, counted);
  const auto at = [&](Function rounding) {
    return take_along(values, -1, cast(apply(rounding, {rank}), TW_INT64));
  };
  const std::string_view method = call.text("interpolation", "linear");
  const Value low = at(Function::Floor), high = at(Function::Ceil);
  const Value found = method == "lower"      ? low
                      : method == "higher"   ? high
                      : method == "nearest"  ? at(Function::Round)
                      : method == "midpoint" ? low + (high - low) * 0.5
                                             : low + (high - low) * (rank - floor(rank));
  Shape shape = q.shape();
  for (int other = 0; other < self.ndim(); ++other) {
    const bool is_reduced = !call.has("dim") || other == dim;
    if (!is_reduced || call.flag("keepdim", false))
      shape.push_back(is_reduced ? 1 : self.size(other));
  }
  return reshape(move_dim(found, -1, 0), shape);
}

Value lower_scan(const Call &call, Accumulation accumulation) {
  const Value x = cast(call.tensor("self"), call.dtype());
  return reshape(scan(accumulation, as_sequence(x), call.integer("dim")), x.shape());
}

std::vector<Value> lower_running_extreme(const Call &call, Accumulation accumulation) {
  return pick(call, true, [&](Value x, int dim) { return scan(accumulation, x, dim); });
}

// A number stands beside a tensor in the tensor's dtype, unless it is of a higher kind.
Value number_beside(const Call &call, std::string_view name, Value other) {
  const Value x = call.tensor(name);
  const bool adapts = !call.is_tensor(name) && info(other.dtype()).kind == DTypeKind::Float;
  return adapts ? cast(x, other.dtype()) : x;
}

Value lower_search(const Call &call, Value sequence) {
  if (call.has("sorter")) sequence = take_along(sequence, -1, call.tensor("sorter"));
  return search(sequence, number_beside(call, "self", sequence),
                call.flag("right", false) || call.text("side", "left") == "right");
}

Value lower_isin(const Call &call) {
  const char *sought = call.has("element") ? "element" : "elements";
  const char *given = call.has("test_element") ? "test_element" : "test_elements";
  const Value x = number_beside(call, sought, call.tensor(given));
  Value set = sorted(flatten(number_beside(call, given, x)), 0);
  // NaN sorts last, but would lead a search astray.
  const bool is_real = info(set.dtype()).kind == DTypeKind::Float;
  const Value places = search(is_real ? where(equal(set, set), set, HUGE_VAL) : set, x, false);
  const Value is_found = (places < from_size(call.graph(), set.size(0))) &
                         equal(gather(pad(set, {0}, {1}), {places}), x);
  return call.flag("invert", false) ? ~is_found : is_found;
}

// The positions of the rows of a matrix, in lexicographic order.
Value sorted_rows(const Call &call, Value rows) {
  const std::optional<int64_t> columns = rows.size(1).constant();
  if (!columns || *columns > kMostSortedColumns) call.lacks("of large slices");
  Value order = iota(call.graph(), rows.size(0));
  for (int64_t column = *columns - 1; column >= 0; --column) {
    order = gather(order, {sorted_positions(gather(select(rows, 1, column), {order}), 0)});
  }
  return order;
}

// Returns the first slice of each run of equal ones, the run of each slice, and the runs' lengths.
std::vector<Value> lower_unique(const Call &call, bool sorts) {
  Graph &graph = call.graph();
  const Value self = call.tensor("self"), x = call.has("dim") ? as_sequence(self) : flatten(self);
  const int dim = x.dim(call.integer("dim", 0));
  const Size all = x.size(dim), pairs = max(all - 1, 0);
  Value rows = flatten(unsqueeze(move_dim(x, dim, 0), -1), 1, -1);
  const Value order = sorts ? sorted_rows(call, rows) : iota(graph, all);
  rows = gather(rows, {order});

  const Value differs = ~equal(slice(rows, 0, all - pairs, pairs), slice(rows, 0, 0, pairs));
  const Value is_new = flatten(reduce(Combine::Maximum, pad(differs, {0, 1}, {0, 0}), {1}));
  const Value is_first = reshape(pad(is_new, {all - pairs}, {0}, int64_t{1}), {all});
  const Value starts = nonzero(is_first), runs = scan(Accumulation::Sum, is_first, 0) - 1;
  const Value bounds = concatenate({starts, reshape(from_size(graph, all), {1})}, 0);
  const Value inverse = scatter(runs, runs, {order}, {});
  const Value none = full(graph, {0}, int64_t{0}, TW_INT64);
  std::vector<Value> results = {index_select(x, dim, gather(order, {starts})), none, none};
  if (call.flag("return_inverse", false)) {
    results[1] = call.has("dim") ? inverse : reshape(inverse, self.shape());
  }
  if (call.flag("return_counts", false)) results[2] = slice(bounds, 0, 1, starts.size(0)) - starts;
  if (call.name() == "_unique") results.pop_back();
  return results;
}

Value lower_nms(const Call &call) {
  const Value order = sorted_positions(call.tensor("scores"), 0, Order::Descending);
  const Suppress suppress = {as_double(call.number("iou_threshold"))};
  return gather(order,
                {nonzero(call.graph().add(suppress, {gather(call.widened("dets"), {order})}))});
}

constexpr Lowering kLowerings[] = {
    {"aten.sort", [](const Call &call) { return lower_sort(call); }},
    {"aten.argsort", [](const Call &call) { return lower_sort(call)[1]; }},
    {"aten.msort",
     [](const Call &call) {
       return reshape(sorted(as_sequence(call.tensor("self")), 0), call.tensor("self").shape());
     }},
    {"aten.topk",
     [](const Call &call) {
       const Order order = call.flag("largest", true) ? Order::Descending : Order::Ascending;
       return pick(call, true,
                   [&](Value x, int dim) { return argsort(x, dim, order, call.size("k")); });
     }},
    {"aten.kthvalue",
     [](const Call &call) {
       const Size k = call.size("k");
       return pick_one(call, [&](Value x, int dim) {
         return slice(argsort(x, dim, Order::Ascending, k), dim, k - 1, 1);
       });
     }},
    {"aten.median aten.nanmedian",
     [](const Call &call) -> Result {
       const auto find = [&](Value x, int dim) { return median_position(call, x, dim); };
       if (call.has("dim")) return pick_one(call, find);
       const Value x = flatten(call.tensor("self"));
       if (x.size(0) == 0) return literal(call.graph(), double{NAN}, x.dtype());
       return squeeze(gather(x, {find(x, 0)}), 0);
     }},
    {"aten.mode", [](const Call &call) { return pick_one(call, mode_position); }},
    {"aten.quantile aten.nanquantile", [](const Call &call) { return lower_quantile(call); }},
    {"aten.max.dim", [](const Call &call) { return lower_extreme(call, Order::Descending); }},
    {"aten.min.dim", [](const Call &call) { return lower_extreme(call, Order::AscendingFromNan); }},
    {"aten.argmax",
     [](const Call &call) { return lower_extreme_position(call, Order::Descending); }},
    {"aten.argmin",
     [](const Call &call) { return lower_extreme_position(call, Order::AscendingFromNan); }},

    {"aten.cumsum", [](const Call &call) { return lower_scan(call, Accumulation::Sum); }},
    {"aten.cumprod", [](const Call &call) { return lower_scan(call, Accumulation::Product); }},
    {"aten.logcumsumexp aten._logcumsumexp",
     [](const Call &call) { return lower_scan(call, Accumulation::LogSumExp); }},
    {"aten.cummax",
     [](const Call &call) { return lower_running_extreme(call, Accumulation::Argmax); }},
    {"aten.cummin",
     [](const Call &call) { return lower_running_extreme(call, Accumulation::Argmin); }},

    {"aten.searchsorted",
     [](const Call &call) { return lower_search(call, call.tensor("sorted_sequence")); }},
    {"aten.bucketize",
     [](const Call &call) { return lower_search(call, call.tensor("boundaries")); }},
    {"aten.isin", [](const Call &call) { return lower_isin(call); }},
    {"aten._unique aten._unique2 aten.unique_dim",
     [](const Call &call) { return lower_unique(call, true); }},
    {"aten.unique_consecutive aten.unique_dim_consecutive",
     [](const Call &call) { return lower_unique(call, false); }},
    {"torchvision.nms", [](const Call &call) { return lower_nms(call); }},
};

}  // namespace

std::span<const Lowering> sorting_lowerings() { return kLowerings; }

}  // namespace tw::model
