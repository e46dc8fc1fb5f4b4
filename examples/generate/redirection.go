package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// isRedirected reports whether a shell gave stdin to this very command, as with | or <. Otherwise it
// was only inherited, from a script, from ssh or from a CI runner, and may never close. Programs that
// pass it on, such as go run and timeout, count as part of the command.
func isRedirected(stdin os.FileInfo) bool {
	if stdin.Mode().IsRegular() && stdin.Size() == 0 { // dash makes a redirected file its own input too, so the check below would miss it
		return true
	}
	if _, err := os.Stat("/proc/self/fd"); err != nil { // without /proc, assume a redirection only in a terminal
		stderr, err := os.Stderr.Stat()
		null, _ := os.Stat(os.DevNull)
		return err == nil && stderr.Mode()&os.ModeCharDevice != 0 && !os.SameFile(stderr, null)
	}
	for pid := os.Getppid(); pid > 0; pid = parentOf(pid) {
		theirs, err := os.Stat(fmt.Sprintf("/proc/%d/fd/0", pid))
		if shared := err == nil && os.SameFile(stdin, theirs); isShell(pid) {
			return !shared
		} else if !shared {
			break
		}
	}
	return false
}

func isShell(pid int) bool {
	program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)) // which is empty for another user's process
	return slices.Contains([]string{"sh", "bash", "dash", "zsh", "fish", "ksh93", "mksh", "tcsh", "busybox"}, filepath.Base(program))
}

// parentOf returns 0 if the parent is not known.
func parentOf(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
	field, _, _ := strings.Cut(rest, "\n")
	parent, _ := strconv.Atoi(field)
	return parent
}
