package paralleltest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/parallel"
)

func inProcess(size int) (ranks []parallel.Rank) {
	for _, c := range parallel.InProcess(size) {
		ranks = append(ranks, parallel.Rank{Collective: c})
	}
	return ranks
}

func directRanks(t *testing.T, size int, defect defect) (ranks []parallel.Rank) {
	peers := make([]*faulty, size)
	for i, c := range parallel.InProcess(size) {
		b, err := cpu.New(cpu.Options{Threads: 1})
		require.NoError(t, err)
		ctx, abort := context.WithCancel(t.Context())
		peers[i] = &faulty{Collective: c, defect: defect, peers: peers, ctx: ctx, abort: abort}
		d := &direct{faulty: peers[i], Backend: b}
		t.Cleanup(func() { require.NoError(t, d.Close()) })
		ranks = append(ranks, parallel.Rank{Backend: d, Collective: d})
	}
	return ranks
}

func TestInProcessPassesAndStaysUsable(t *testing.T) {
	for _, size := range []int{1, 2, 3} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			ranks := inProcess(size)
			require.NoError(t, Check(t.Context(), ranks...))
			for from, rank := range ranks[1:] {
				require.NoError(t, rank.Collective.Send(0, []byte("after")))
				message, err := ranks[0].Collective.Receive(t.Context(), from+1)
				require.NoError(t, err)
				require.Equal(t, "after", string(message))
			}
		})
	}
}

func TestDirectRanksPassWhenEachCallsAlone(t *testing.T) {
	t.Parallel()
	ranks, results := directRanks(t, 4, none), make(chan error)
	for _, rank := range ranks {
		go func() { results <- Check(t.Context(), rank) }()
	}
	for range ranks {
		require.NoError(t, <-results)
	}
}

func TestCheckCatchesPlantedDefects(t *testing.T) {
	patient := limits{part: time.Minute, pause: 5 * time.Second}
	hanging, hasty := limits{part: 2 * time.Second, pause: patient.pause}, limits{part: patient.part, pause: 4 * firstPause}
	for _, test := range []struct {
		defect    defect
		limits    limits
		complaint string
	}{
		{acceptsBadPeer, patient, "bad peers: Send to rank -1 was accepted"},
		{panicsAtBadPeer, patient, "bad peers: panic"},
		{dropsEmpty, patient, "order: message 1 .* bytes, not 0"},
		{truncates, patient, "crossing sends: .* has 4194304 bytes"},
		{shortOvertakes, patient, "order: message 3 .* has 2 bytes"},
		{confusesPeers, patient, "bad peers: message -1"},
		{keepsCallersBuffer, patient, "Send copies: .* does not hold"},
		{reusesReceived, patient, "received bytes last: .* does not hold"},
		{blocksOnLarge, hanging, "not finished"},
		{ignoresContext, hanging, "not finished"},
		{hidesContextError, patient, "ended context: .* not its context's"},
		{losesAtDeadline, patient, "ended context: message"},
		{waitsForIdlePeer, hasty, "Send waits for the other rank"},
		{sendsOnlyInCalls, hasty, "progress: a message does not travel"},
		{ignoresStride, patient, "Exchange/gaps between rows: the destination"},
		{quietsNaN, patient, "Exchange/whole tensors: .* not 0x7fc12345"},
		{pairsBackwards, patient, "Exchange/several transfers: the destination"},
		{spoilsSource, patient, "Exchange/whole tensors: the source"},
		{receivesAtRead, patient, "Exchange/order with other work: the copy"},
	} {
		t.Run(fmt.Sprint(test.defect), func(t *testing.T) {
			size := 2
			if test.defect == confusesPeers {
				size = 3
			}
			ranks := directRanks(t, size, test.defect)
			t.Parallel()
			err := check(t.Context(), test.limits, ranks)
			require.Error(t, err)
			require.Regexp(t, test.complaint, err.Error())
			_, err = ranks[0].Collective.Receive(t.Context(), 1)
			require.Error(t, err, "the ranks are aborted")
		})
	}
}

func TestCheckRefusesRanksThatDoNotFit(t *testing.T) {
	two, three := inProcess(2), inProcess(3)
	require.ErrorContains(t, Check(t.Context()), "no rank")
	require.ErrorContains(t, Check(t.Context(), parallel.Rank{}), "no collective")
	require.ErrorContains(t, Check(t.Context(), two[0], two[0]), "two collectives have rank 0")
	require.ErrorContains(t, Check(t.Context(), two[0], three[1]), "sizes 2 and 3")
	require.ErrorContains(t, Check(t.Context(), parallel.Rank{Collective: directRanks(t, 1, none)[0].Collective}), "no backend")
}

func TestCheckEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	require.Equal(t, context.DeadlineExceeded, Check(ctx, inProcess(2)[0]))
}
