package models

import (
	"fmt"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
)

// These are the values of aux_hidden_stream. The second is [speculative.SequenceOptions.MixedTaps].
const (
	prefixStream = "prefix"
	mixedStream  = "attn_res"
)

// tapStream chooses the stream that a draft taps. The option wins, then the stream named in the config, then the
// usual one for that kind of draft. note is for the end of the draft's description, and is empty if the target has
// only one stream.
func (o HeadOptions) tapStream(named, usual string) (mixed bool, note string, err error) {
	stream, reason := o.TapStream, "as asked"
	switch {
	case stream != "" && stream != prefixStream && stream != mixedStream:
		return false, "", fault.Errorf(speculative.ErrInvalid, "the tap stream is %q; the choices are %s and %s", stream, prefixStream, mixedStream)
	case stream != "":
	case named != "":
		stream, reason = named, "as config.json names it"
	case o.Target.MixedTaps:
		stream, reason = usual, "a guess, as config.json has no aux_hidden_stream"
	}
	if !o.Target.MixedTaps {
		return stream == mixedStream, "", nil
	}
	if stream != prefixStream && stream != mixedStream {
		return false, "", fault.Unsupported("aux_hidden_stream %q, only %s and %s", stream, prefixStream, mixedStream)
	}
	return stream == mixedStream, fmt.Sprintf(" in the %s stream (%s)", stream, reason), nil
}
