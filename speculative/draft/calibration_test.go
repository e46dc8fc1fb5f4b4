package draft

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheEarlierTextSpeaksForATokenThatAHeadMisses(t *testing.T) {
	head, model := new(calibration), &calibration{wholeModel: true}
	assert.Greater(t, head.guess(7, 0, 6, true).chance, 0.5)
	assert.Less(t, head.guess(7, 0, 6, false).chance, 0.05)
	assert.Less(t, model.guess(7, 0, 6, true).chance, 0.1)

	// A head that turns out to miss nothing is then trusted at other shares too.
	for range 100 {
		head.guess(7, 0, 6, true).rate.Count(false)
	}
	assert.InDelta(t, model.guess(7, 0.12, 6, true).chance, head.guess(7, 0.12, 6, true).chance, 1e-9)
}
