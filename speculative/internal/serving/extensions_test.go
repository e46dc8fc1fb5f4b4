package serving

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEveryNeutralValuePasses(t *testing.T) {
	for _, table := range []map[string]string{promptExtensions, outputExtensions, promptFields, outputFields, MessageKeys, SchemaKeys} {
		for name, neutral := range table {
			for value := range strings.SplitSeq(neutral, " or ") {
				assert.Equal(t, neutral != "", isNeutral([]byte(value), neutral), name)
			}
			assert.False(t, isNeutral([]byte("7"), neutral), name)
		}
	}
}
