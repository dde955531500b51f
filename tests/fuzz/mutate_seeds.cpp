// Gives the fuzzer's entry each seed, and then seeded mutations of the seeds. Unlike libFuzzer, it
// is not guided by coverage, and so it needs no build of its own.
//
// usage: mutate_seeds FOLDER RUNS
//
// After a failure, the file last-input in the working directory holds the input that caused it.
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <random>
#include <set>
#include <string>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

namespace {

namespace fs = std::filesystem;

constexpr unsigned kSecondsPerInput = 20;
constexpr size_t kMaxPiece = 32;

std::vector<std::string> read_seeds(const fs::path &folder) {
  std::vector<std::string> seeds;
  for (const fs::path &path : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    std::string &seed = seeds.emplace_back(fs::file_size(path), '\0');
    std::ifstream(path, std::ios::binary).read(seed.data(), std::ssize(seed));
  }
  return seeds;
}

void mutate(std::string &input, const std::string &donor, std::mt19937_64 &rng) {
  if (input.empty() || donor.empty()) return;
  const size_t at = rng() % input.size();
  const size_t length = std::min(1 + rng() % kMaxPiece, input.size() - at);
  const std::string piece = donor.substr(rng() % donor.size(), length);
  switch (rng() % 8) {
    case 0: input.resize(at); break;
    case 1: input.erase(at, length); break;
    case 2: input.insert(at, piece); break;
    case 3: input.replace(at, piece.size(), piece); break;
    case 4: std::fill_n(&input[at], std::min<size_t>(length, 8), '\xff'); break;
    case 5: input[at] = static_cast<char>(input[at] ^ (1 << rng() % 8)); break;
    default: input[at] = static_cast<char>(rng());
  }
}

void run(const std::string &input) {
  std::ofstream("last-input", std::ios::binary) << input;
  // The copy has no spare capacity, so ASan sees a read past its end.
  const std::vector<uint8_t> bytes(input.begin(), input.end());
  alarm(kSecondsPerInput);
  LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
}

}  // namespace

int main(int argc, char **argv) {
  const std::vector<std::string> seeds = argc == 3 ? read_seeds(argv[1]) : decltype(seeds){};
  if (seeds.empty()) {
    std::fputs("usage: mutate_seeds FOLDER RUNS\n", stderr);
    return 2;
  }
  std::ranges::for_each(seeds, run);
  std::mt19937_64 rng(1);
  const size_t runs = std::stoul(argv[2]);
  for (size_t i = 0; i < runs; ++i) {
    std::string input = seeds[i % seeds.size()];
    for (size_t count = 1 + rng() % 4; count > 0; --count) {
      mutate(input, seeds[rng() % seeds.size()], rng);
    }
    run(input);
  }
  std::printf("The reader withstood %zu seeds and %zu mutations.\n", seeds.size(), runs);
}
