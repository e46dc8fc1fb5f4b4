package safetensors

import "errors"

// ErrTruncated is wrapped by errors about a file that is shorter than its header
// says, which fetching it again may cure. Errors about a missing file wrap
// [io/fs.ErrNotExist].
var ErrTruncated = errors.New("the file is cut short")
