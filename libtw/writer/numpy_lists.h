// NumPy's pickled arrays of strings and of objects, as the nested lists that tolist() gives.
#pragma once

#include "writer/values.h"

namespace tw {

// Whether an object is a NumPy array or scalar. The reader has already turned the numeric ones into
// tensors and numbers.
bool is_numpy_data(const tw_value &object);

class NumpyLists {
 public:
  explicit NumpyLists(ValueArena &arena) : arena_(arena) {}

  // Null for an array of another dtype, such as of dates or records, and for a malformed one.
  const tw_value *of(const tw_value &array);

 private:
  struct Array;

  const tw_value *element(const Array &array, int64_t position);
  const tw_value *nested(const Array &array, int dim, int64_t position);

  ValueArena &arena_;
  // The memory budget for all the lists. Many arrays may share their data, and an empty array may
  // have any shape, so the file's size doesn't bound the lists.
  int64_t bytes_left_ = 1 << 30;
};

}  // namespace tw
