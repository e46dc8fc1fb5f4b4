# What .ci/readme and .ci/manual share. Each sources this file.

cd "$(dirname "${BASH_SOURCE[0]}")/.."
checkout=$PWD module=$(go list -m) work=$(mktemp -d)
export CGO_ENABLED=0

fail() { echo "$1" >&2 && exit 1; }
remove_work() { chmod -R u+w "$work" && rm -rf "$work"; }

# split_page PAGE FOLDER saves each fenced block as a file that is named by its place and its language, such as 03.sh.
split_page() {
	mkdir -p "$2"
	awk -v folder="$2" '
		/^```/ { file = file ? "" : sprintf("%s/%02d.%s", folder, ++count, substr($0, 4)); next }
		file { print >file }' "$1"
}

# save_program BLOCK writes main.go in the current folder.
save_program() {
	cp "$1" main.go
	gofmt main.go | diff main.go - || fail "the program in $1 is not formatted"
}
