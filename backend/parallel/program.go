package parallel

import (
	"math"

	"github.com/eaglet/eaglet/backend"
)

// protocol must be raised with any change to what ranks send each other.
const protocol = 5

// A program is what the ranks of one stage are to do before they next answer.
type program struct {
	// Code has each operation, and then its arguments.
	Code     []int
	Payloads []payload
}

// add returns the argument that stands for e.
func (p *program) add(e *payload) int {
	p.Payloads = append(p.Payloads, *e)
	return len(p.Payloads) - 1
}

// A payload is an argument that is not made of a few integers. One field is set.
type payload struct {
	Handshake *handshake
	Files     *attachment
	Load      *load
	Table     *backend.RotaryTable
	Layout    *backend.CacheLayout
	Routing   *backend.Routing
	States    *backend.StateLayout
	Scripts   []backend.Script
	Batch     *packedBatch
	Moves     []backend.Move
	Rules     []backend.PickRule
	Values    []float32
	Routine   *program
}

// A reply ends a rank's run of a program.
type reply struct {
	// Idle is set, and nothing else, if the program was empty.
	Idle  bool
	Fault *fault
	// Copied lists the weights that no longer need their files.
	Copied []int
	Free   int64
	Device *device
	// WantsIdle asks for opSettle on all ranks.
	WantsIdle bool
}

type opcode int

// Most opcodes call the backend's method of the same name.
const (
	opHandshake opcode = iota
	opShutdown
	opJoin
	opSettle
	opAttach
	opLoad
	opNewExperts
	opNewRotary
	opNewCache
	opPlan
	opNewStates
	opPlanStates
	opRelease

	opAlloc
	opFree
	opWrite
	opRead

	opEmbed
	opGather
	opCopy
	opSum
	opRMSNorm
	opSwiGLU
	opMatMul
	opMatMulHeads
	opRoute
	opMixExperts
	opRotate
	opStore
	opRecall
	opAttend
	opMoveSlots
	opRecur
	opRecallState
	opPick
	opRun
	opKeep
	opRepeat

	opSend
	opReceive
	opReduce
	opEmbedGathered
	opLookUpOwn
	opMatMulGathered
)

// none is the number of a tensor or resource that was not given.
const none = 0

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}

func bitsOf(value float32) int { return int(math.Float32bits(value)) }

// A reader takes a program's arguments in order.
type reader struct{ program }

func (r *reader) int() int {
	value := r.Code[0]
	r.Code = r.Code[1:]
	return value
}

func (r *reader) flag() bool { return r.int() != 0 }

func (r *reader) float() float32 { return math.Float32frombits(uint32(r.int())) }

// list reads a count, and so many integers.
func (r *reader) list() []int {
	count := r.int()
	values := r.Code[:count]
	r.Code = r.Code[count:]
	return values
}

func (r *reader) payload() *payload { return &r.Payloads[r.int()] }
