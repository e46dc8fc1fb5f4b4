package hub

import (
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
)

var variablePattern = regexp.MustCompile(`\$\w+|\$\{[^}]*\}`)

// windowsVariablePattern adds %NAME%.
var windowsVariablePattern = regexp.MustCompile(variablePattern.String() + `|%[^%]+%`)

// expandPath is Python's expanduser followed by its expandvars. Unlike [os.ExpandEnv],
// it keeps the name of a variable that is not set.
func expandPath(path string) (string, error) {
	path, err := expandTilde(path)
	pattern := variablePattern
	if runtime.GOOS == "windows" {
		pattern = windowsVariablePattern
	}
	return pattern.ReplaceAllStringFunc(path, func(reference string) string {
		if value, set := os.LookupEnv(strings.Trim(reference, "${}%")); set {
			return value
		}
		return reference
	}), err
}

// expandTilde replaces a leading ~ or ~USER with that user's home. An unknown USER stays as it is.
func expandTilde(path string) (string, error) {
	first, _, _ := strings.Cut(filepath.ToSlash(path), "/")
	name, hasTilde := strings.CutPrefix(first, "~")
	rest := path[len(first):]
	if !hasTilde {
		return path, nil
	}
	if name != "" {
		if account, err := user.Lookup(name); err == nil {
			return account.HomeDir + rest, nil
		}
		return path, nil
	}
	home, err := os.UserHomeDir()
	if err == nil {
		return home + rest, nil
	}
	if account, _ := user.Current(); account != nil && account.HomeDir != "" { // a service may have no $HOME
		return account.HomeDir + rest, nil
	}
	return path, err
}
