package operand

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
)

func TestAFieldThatCannotBeCarriedIsRefused(t *testing.T) {
	for _, o := range []any{new(backend.Heads), struct{ Rows []int }{}, struct{ private int }{1}, backend.PickRule{}} {
		_, err := CopyOf(o)
		require.ErrorIs(t, err, errors.ErrUnsupported, "%T", o)
	}
}
