// Package memory asks the operating system how much memory is left.
package memory

// Available returns how much more memory this process can fill without swapping or
// reaching its container's limit, or false if that is unknown. The cached pages of
// files count as available, even those of mapped weights that are in use.
func Available() (bytes int64, ok bool) { return available() }
