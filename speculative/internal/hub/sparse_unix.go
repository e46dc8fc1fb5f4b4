//go:build unix

package hub

import "os"

// allowHoles has nothing to do: any file may have them.
func allowHoles(*os.File) error { return nil }
