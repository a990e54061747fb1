#include "io/sample_list.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <functional>
#include <optional>

#include "io/messages.hpp"
#include "io/text_file.hpp"

namespace tandem::io {
namespace {

namespace fs = std::filesystem;
using Cells = std::vector<std::string>;

constexpr std::string_view kSeparators = " \t,;|";

// Words in a column's title.
constexpr std::array kPictureWords{"picture", "image", "img",      "photo",
                                   "file",    "path",  "filename", "filepath"};
constexpr std::array kClassWords{"class", "label", "target", "category", "truth", "classid"};
constexpr std::array kRowNumberWords{"id", "index", "idx", "row", "no", "nr", "unnamed"};
constexpr std::array kGuessWords{"predicted", "prediction", "pred", "guess"};

struct Line {
  std::string text;
  std::size_t number = 0;
};

/// The runs of ASCII letters, in lower case. A capital after a small letter starts a new one.
Cells words_in(std::string_view text) {
  Cells words;
  char previous = ' ';
  const auto is_small = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  const auto is_capital = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  for (const char letter : text) {
    if (is_small(letter) || is_capital(letter)) {
      if (!is_small(previous) ? !is_capital(previous) : is_capital(letter)) words.emplace_back();
      words.back() += is_capital(letter) ? static_cast<char>(letter - 'A' + 'a') : letter;
    }
    previous = letter;
  }
  return words;
}

bool has_word(std::string_view text, std::span<const char* const> wanted) {
  const Cells words = words_in(text);
  return std::ranges::find_first_of(words, wanted) != words.end();
}

/// Formats that cannot be read count too: they are reported as unreadable later.
bool names_a_picture(std::string_view text) {
  constexpr std::array kExtensions{"jpg", "jpeg", "png",  "bmp",  "ppm", "pgm",
                                   "gif", "tif",  "tiff", "webp", "heic"};
  const std::size_t dot = text.rfind('.');
  return dot != std::string_view::npos && words_in(text.substr(dot)).size() == 1 &&
         has_word(text.substr(dot), kExtensions) &&
         text.find_first_of(kSeparators, dot) == std::string_view::npos;
}

std::optional<std::int64_t> whole_number(std::string_view cell) {
  std::string number(cell.substr(cell.starts_with('+') ? 1 : 0));
  // Data frames write a class as 7.0, and spreadsheets in many languages as 7,0.
  if (number.ends_with(",0") || number.ends_with(",00")) number.resize(number.rfind(','));
  const char* last = number.data() + number.size();
  double value = 0;
  const auto [end, error] = std::from_chars(number.data(), last, value);
  if (error != std::errc() || end != last || value != std::trunc(value) || std::abs(value) > 1e15)
    return std::nullopt;
  return static_cast<std::int64_t>(value);
}

bool is_whole_number(const std::string& cell) { return whole_number(cell).has_value(); }

/// The cells between `separators`, outside quotes. A space among them makes each run count as one.
Cells cells_of(std::string_view row, std::string_view separators) {
  Cells cells;
  bool is_quoted = false;
  std::size_t start = 0;
  for (std::size_t at = 0; at <= row.size(); ++at) {
    const std::string_view cell = trimmed(row.substr(start, at - start));
    if (at < row.size()) {
      if (row[at] == '"' && (cell.empty() || cell.starts_with('"'))) is_quoted = !is_quoted;
      if (is_quoted || separators.find(row[at]) == std::string_view::npos) continue;
    }
    if (!cell.empty() || separators.find(' ') == std::string_view::npos)
      cells.emplace_back(trimmed(unquoted(cell)));
    start = at + 1;
  }
  return cells;
}

bool mentions_a_picture(const Line& line) {
  return std::ranges::any_of(cells_of(line.text, kSeparators), names_a_picture);
}

bool is_total(const Line& line) { return words_in(line.text) == Cells{"total"}; }

bool is_comment(const Line& line) { return line.text.starts_with("# "); }

bool is_sample(const Line& line) { return !is_comment(line) && mentions_a_picture(line); }

/// Removes the row of column titles with any heading above it, and returns that row.
std::optional<Line> take_titles(std::vector<Line>& lines) {
  // A comment holds the titles only if no other line can.
  if (!std::all_of(lines.begin(), std::ranges::find_if(lines, is_sample), is_comment))
    std::erase_if(lines, is_comment);
  auto first_row = std::ranges::find_if(lines, is_sample);
  if (first_row == lines.end() && !lines.empty()) first_row = lines.begin() + 1;
  const auto are_titles = [](const Line& line) {
    return std::ranges::none_of(cells_of(line.text, kSeparators), is_whole_number);
  };
  const auto are_known_titles = [&](const Line& line) {
    return are_titles(line) && has_word(line.text, kPictureWords) &&
           has_word(line.text, kClassWords);
  };
  auto titles = std::find_if(std::reverse_iterator(first_row), lines.rend(), are_known_titles);
  if (titles == lines.rend())
    titles = std::find_if(std::reverse_iterator(first_row), lines.rend(), are_titles);
  if (titles == lines.rend()) return std::nullopt;
  Line row = *titles;
  // Under titles that are not known, a line with a number may be a picture without an extension.
  if (!are_known_titles(row) && !std::all_of(titles, lines.rend(), are_titles)) return std::nullopt;
  lines.erase(lines.begin(), titles.base());
  // Lists that were joined repeat their titles.
  std::erase_if(lines, [&](const Line& line) { return line.text == row.text; });
  return row;
}

Sample make_sample(std::string name, std::int64_t expected, const Line& line) {
  std::ranges::replace(name, '\\', '/');
  return {name, expected, line.number};
}

/// The class is the first or the last field, so a picture's name may hold spaces and commas.
Sample parse_pair(const Line& line, bool class_comes_first) {
  std::string_view text = line.text;
  text = text.substr(0, text.find_last_not_of(kSeparators) + 1);
  text.remove_prefix(text.find_first_not_of(kSeparators));
  const std::size_t separator =
      class_comes_first ? text.find_first_of(kSeparators) : text.find_last_of(kSeparators);
  if (separator != std::string_view::npos) {
    const std::string left =
        unquoted(text.substr(0, text.find_last_not_of(kSeparators, separator) + 1));
    const std::string right = unquoted(text.substr(text.find_first_not_of(kSeparators, separator)));
    const std::string name(trimmed(class_comes_first ? right : left));
    const bool has_more_cells = !names_a_picture(name) && mentions_a_picture({name});
    const auto expected = whole_number(trimmed(class_comes_first ? left : right));
    if (expected && !has_more_cells) return make_sample(name, *expected, line);
  }
  fail("expected a picture and the number of its class, but found '{}'{}", line.text,
       cells_of(text, kSeparators).size() > 2
           ? "; a list with more columns needs a first row of titles, with 'picture' and 'class'"
           : "");
}

/// Rows of cells under titles, of which two columns matter.
class Table {
 public:
  Table(const Line& titles, std::span<const Line> lines) {
    for (const char* separator : {",", "|", ";", "\t"})
      if (cells_of(trimmed(titles.text), separator).size() > 1) separator_ = separator;
    titles_ = cells_of(titles.text, separator_);
    for (const Line& line : lines) {
      if (!lines_.empty() && ends_inside_quotes(lines_.back().text)) {
        lines_.back().text += ' ' + line.text;
      } else {
        lines_.push_back(line);
      }
    }
    for (const Line& line : lines_) rows_.push_back(cells_of(line.text, separator_));
  }

  /// Whether splitting at the separator is safe. With two columns, a name need not be quoted.
  bool is_regular() const {
    if (separator_ != " ") {
      // A title may hold the separator, so a row must bear out that there are more than two.
      const auto is_wide = [](const Cells& row) { return row.size() > 2; };
      if (titles_.size() > 2 && std::ranges::none_of(rows_, is_wide)) return false;
      return std::ranges::count(titles_, "") + 2 < std::ssize(titles_) || all_rows_fit();
    }
    // Titles may hold spaces themselves, so the rows must bear them out.
    const std::vector<std::size_t> pictures = titled(kPictureWords);
    const std::vector<std::size_t> classes = titled(kClassWords);
    if (titles_.size() <= 2 || pictures.size() != 1 || classes.empty()) return false;
    const auto ends_as_a_pair = [](const Cells& row) {
      return row.size() > 1 && names_a_picture(row.end()[-2]) && is_whole_number(row.back());
    };
    if (pictures[0] == 0 && std::ranges::all_of(rows_, ends_as_a_pair)) return false;
    return std::ranges::any_of(rows_, [&](const Cells& row) {
      return names_a_picture(cell(row, pictures[0])) && is_whole_number(cell(row, classes[0]));
    });
  }

  std::size_t size() const { return rows_.size(); }
  const Line& line(std::size_t row) const { return lines_[row]; }

  std::size_t picture_column() const {
    std::vector<std::size_t> columns = holding(names_a_picture);
    if (columns.size() != 1) keep_titled(columns, kPictureWords);
    if (columns.empty() && titles_.size() == 2) columns = holding(std::not_fn(is_whole_number));
    return only_one(columns, "picture");
  }

  std::size_t class_column(std::size_t pictures) const {
    if (titles_.size() == 2) return 1 - pictures;
    std::vector<std::size_t> columns = titled(kClassWords);
    if (columns.empty()) {
      columns = holding(is_whole_number);
      std::erase_if(columns, [&](std::size_t column) {
        const std::string& title = titles_[column];
        return title.empty() || title == "#" || has_word(title, kRowNumberWords);
      });
    }
    std::erase_if(columns, [&](std::size_t column) {
      return column == pictures || has_word(titles_[column], kGuessWords);
    });
    if (columns.size() > 1) {
      const std::vector<std::size_t> numbers = holding(is_whole_number);
      std::erase_if(columns, [&](auto column) { return std::ranges::count(numbers, column) == 0; });
    }
    return only_one(columns, "class");
  }

  Sample sample(std::size_t row, std::size_t pictures, std::size_t classes) const {
    const Cells& cells = rows_[row];
    if (ends_inside_quotes(lines_[row].text)) fail("a quote opens here and is never closed");
    const std::string name = cell(cells, pictures);
    const auto expected = whole_number(cell(cells, classes));
    if (name.empty() || !expected) {
      fail("expected a picture under '{}' and the number of its class under '{}', but found '{}'",
           titles_[pictures], titles_[classes], lines_[row].text);
    }
    // A later cell may hold the separator. In an earlier one, it would have shifted these two.
    const bool come_first = std::max(pictures, classes) == 1 && titles_.size() > 2;
    if (!fits(cells) && !(come_first && names_a_picture(name))) {
      fail("found more cells than titles in '{}'; put quotes around a cell that holds '{}'",
           lines_[row].text, separator_);
    }
    return make_sample(name, *expected, lines_[row]);
  }

 private:
  static std::string cell(const Cells& row, std::size_t column) {
    return column < row.size() ? row[column] : "";
  }

  bool ends_inside_quotes(const std::string& text) const {
    return cells_of(text + separator_ + "x", separator_).back() != "x";
  }

  bool fits(const Cells& row) const {
    return row.size() <= titles_.size() ||
           std::ranges::all_of(std::span(row).subspan(titles_.size()), &std::string::empty);
  }

  bool all_rows_fit() const {
    return std::ranges::all_of(rows_,
                               [&](const Cells& row) { return row.size() > 1 && fits(row); });
  }

  template <class Test>
  std::vector<std::size_t> columns_where(const Test& test) const {
    std::vector<std::size_t> columns;
    for (std::size_t column = 0; column < titles_.size(); ++column)
      if (test(column)) columns.push_back(column);
    return columns;
  }

  std::vector<std::size_t> titled(std::span<const char* const> words) const {
    return columns_where([&](std::size_t column) { return has_word(titles_[column], words); });
  }

  /// One row is enough, so that a slip in another is reported by its line.
  template <class Test>
  std::vector<std::size_t> holding(const Test& test) const {
    return columns_where([&](std::size_t column) {
      return std::ranges::any_of(rows_, [&](const Cells& row) { return test(cell(row, column)); });
    });
  }

  /// With no columns to choose from, it takes all that have such a title.
  void keep_titled(std::vector<std::size_t>& columns, std::span<const char* const> words) const {
    if (columns.empty()) columns = titled(words);
    std::erase_if(columns, [&](std::size_t column) { return !has_word(titles_[column], words); });
  }

  std::size_t only_one(const std::vector<std::size_t>& columns, const std::string& title) const {
    if (columns.size() == 1) return columns[0];
    const std::vector<std::size_t> exact = columns_where(
        [&](std::size_t column) { return words_in(titles_[column]) == Cells{title}; });
    if (exact.size() == 1) return exact[0];
    fail("cannot tell which of the columns '{}' holds the {}; give one of them the title '{}'",
         join(titles_, "', '"), title == "class" ? "classes' numbers" : "pictures", title);
  }

  std::string separator_ = " ";
  Cells titles_;
  std::vector<Line> lines_;
  std::vector<Cells> rows_;
};

std::string place_in(const fs::path& list, const Line& line) {
  return fmt::format("{}:{}", list.string(), line.number);
}

std::vector<Sample> read_table(const fs::path& list, const Line& titles, const Table& table) {
  const std::string top = place_in(list, titles);
  const std::size_t pictures = in_context(top, [&] { return table.picture_column(); });
  const std::size_t classes = in_context(top, [&] { return table.class_column(pictures); });
  std::vector<Sample> samples;
  samples.reserve(table.size());
  for (std::size_t row = 0; row < table.size(); ++row) {
    samples.push_back(in_context(place_in(list, table.line(row)),
                                 [&] { return table.sample(row, pictures, classes); }));
  }
  return samples;
}

std::vector<Sample> read_pairs(const fs::path& list, std::span<const Line> lines) {
  const Cells first = cells_of(lines[0].text, kSeparators);
  const bool class_comes_first = is_whole_number(first.front()) && !is_whole_number(first.back());
  std::vector<Sample> samples;
  samples.reserve(lines.size());
  for (const Line& line : lines) {
    samples.push_back(
        in_context(place_in(list, line), [&] { return parse_pair(line, class_comes_first); }));
  }
  return samples;
}

}  // namespace

std::vector<Sample> load_samples(const fs::path& list, const fs::path& folder) {
  std::vector<Line> lines;
  std::size_t number = 0;
  for (std::string& text : read_untrimmed_lines(list)) {
    ++number;
    if (text.find_first_not_of(" \t,;|\"") != std::string::npos)
      lines.push_back({std::move(text), number});
  }
  const std::optional<Line> titles = take_titles(lines);
  std::erase_if(lines, is_comment);
  if (titles && !lines.empty() && is_total(lines.back())) lines.pop_back();
  if (lines.empty()) fail("{} lists no pictures", list.string());

  std::optional<Table> table;
  if (titles) table.emplace(*titles, lines);
  std::vector<Sample> samples =
      table && table->is_regular() ? read_table(list, *titles, *table) : read_pairs(list, lines);
  for (Sample& sample : samples) sample.picture = folder / sample.picture;
  return samples;
}

std::vector<fs::path> pictures_of(std::span<const Sample> samples) {
  std::vector<fs::path> files(samples.size());
  std::ranges::transform(samples, files.begin(), &Sample::picture);
  return files;
}

}  // namespace tandem::io
