# Turns a header's plain // comments into Doxygen's, for scripts/docs.

function escaped(text) {
  gsub(/[\\@<>&#%]|--/, "\\\\&", text)
  return text
}

function end_example() {
  if (in_example) print "/// @endcode"
  in_example = 0
}

# The comment at the top is about the file.
NR == 1 { print "/// @file" }

# Indented lines are an example or a table.
/^ *\/\/   / {
  if (!in_example) print "/// @code"
  in_example = 1
  sub(/^ *\/\/   /, "/// ")
  print
  next
}

{ end_example() }

/^ *\/\// {
  sub(/^ *\/\//, "")
  print "///" escaped($0)
  next
}

# A comment after code is about that code.
!/^}/ && match($0, /  \/\/ /) {
  print substr($0, 1, RSTART) "///< " escaped(substr($0, RSTART + RLENGTH))
  next
}

{ print }
