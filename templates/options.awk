# awk -f options.awk options.txt TEMPLATE: replaces each `option-NAME` of a rendered template with a conditional line.
#
# A cluster that sets none of the variables must get exactly the objects that it has, or its machines would be replaced.
# clusterctl's variables know no "if", but ${X/${X:=-}/TEXT} gives TEXT only if X is set. So each such line begins with a #,
# and TEXT is a line break that ends the comment.

function quoted(path,    line, text) {
  while ((getline line < (folder path)) > 0) {
    gsub(/["\\]/, "\\\\&", line)
    text = text line "\\n"
  }
  close(folder path)
  return "\"" text "\""
}

function option_in(line) {
  return match(line, / option-[-a-z]+$/) ? substr(line, RSTART + length(" option-")) : ""
}

function only_if(variables, line,    names, count, i, seen, switches) {
  count = split(variables, names)
  for (i = 1; i <= count; i++) {
    if (seen[names[i]]++) continue
    switches = switches "${" names[i] "/${" names[i] ":=-}/\n}"
    # clusterctl takes a variable's default from its first use.
    if (!is_declared[names[i]]++) heading = heading "#   ${" names[i] ":=\"\"}\n"
  }
  return "#" switches line
}

# A list of nothing but options must go with them.
function variables_of_list(first,    start, i, variables) {
  if (!match(lines[first], /^ *- /)) return ""
  start = substr(lines[first], 1, RLENGTH)
  for (i = first; index(lines[i], start) == 1; i++) {
    if (option_in(lines[i]) == "") return ""
    variables = variables " " switch_of[option_in(lines[i])]
  }
  return variables
}

FNR == NR {
  folder = FILENAME
  sub(/[^\/]*$/, "", folder)
  if (/^[a-z]/) {
    name = $1
    switch_of[name] = substr($0, length(name) + 2)
  } else if (/^  /) {
    value = substr($0, 3)
    if (match(value, /<[^>]+>/)) {
      before = substr(value, 1, RSTART - 1)
      after = substr(value, RSTART + RLENGTH)
      value = before quoted(substr(value, RSTART + 1, RLENGTH - 2)) after
    }
    value_of[name] = value
  }
  next
}

# The dash of an item must stay, though its first field may go.
/^ *- [a-zA-Z]+: option-/ {
  dash = index($0, "-")
  lines[++total] = substr($0, 1, dash)
  $0 = substr($0, 1, dash - 1) " " substr($0, dash + 1)
}

{ lines[++total] = $0 }

END {
  for (n = 1; n <= total; n++) {
    line = lines[n]
    name = option_in(line)
    if (name != "" && !(name in value_of)) {
      print "options.txt has no option " name > "/dev/stderr"
      exit 1
    } else if (name != "") {
      line = only_if(switch_of[name], substr(line, 1, length(line) - length("option-" name)) value_of[name])
    } else if (line ~ /:$/ && (variables = variables_of_list(n + 1)) != "") {
      line = only_if(variables, line)
    }
    body = body line "\n"
  }
  if (heading != "") printf "# Each line that has a break inside a variable is a comment unless that is set. These may be left unset:\n%s", heading
  printf "%s", body
}
