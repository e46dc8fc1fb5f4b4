package fault_test

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/fault"
)

func TestErrorsReadAsOneSentenceAndStillMatch(t *testing.T) {
	kind := errors.New("invalid argument")
	missing := &fs.PathError{Op: "open", Path: "a.json", Err: fs.ErrNotExist}
	denied := &fs.PathError{Op: "open", Path: "a.json", Err: fs.ErrPermission}
	for want, c := range map[string]struct{ err, matches error }{
		"the size is 3":                                   {fault.Errorf(kind, "the size is %d", 3), kind},
		"eaglet does not support 100% of it":              {fault.Unsupported("%s of it", "100%"), errors.ErrUnsupported},
		"in line 3 of a.json of the draft, it ends":       {fault.In(fault.Mark(kind, fault.In(errors.Join(fault.In(errors.New("it ends"), "line %d", 3)), "a.json")), "the draft"), kind},
		"in the draft, a.json does not exist":             {fault.In(missing, "the draft"), fs.ErrNotExist},
		"cannot open a.json (permission denied)":          {fault.Plain(denied), fs.ErrPermission},
		"in the draft, twice in a.json, invalid argument": {fault.In(fmt.Errorf("twice %w", fault.In(kind, "a.json")), "the draft"), kind},
	} {
		require.EqualError(t, c.err, want)
		require.ErrorIs(t, c.err, c.matches)
	}
	require.ErrorAs(t, fault.In(fault.Plain(denied), "the draft"), new(*fs.PathError))
	require.NoError(t, fault.In(nil, "the draft"))
	require.NoError(t, fault.Plain(nil))
}
