package mpi

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/mpitest"
)

type installation struct {
	abi             abi
	launcher        mpitest.Launcher
	header, library string
}

var installations = []installation{
	{mpichABI, mpitest.MPICH, "include/mpi.h", "lib/libmpi.so.12"},
	{openMPIABI, mpitest.OpenMPI, "include/mpi.h", "lib/libmpi.so.40"},
	{standardABI, mpitest.MPICH, "include/mpi_abi.h", "lib/libmpi_abi.so.1"},
}

func eachABI(t *testing.T, run func(*testing.T, installation)) {
	for _, i := range installations {
		t.Run(i.abi.name, func(t *testing.T) {
			i.launcher.Path(t, i.library)
			run(t, i)
		})
	}
}

// start names the library only for the standard ABI, so that the others must be found.
func (i installation) start(t testing.TB, hosts []mpitest.Host, processes int, role string, arguments ...string) *mpitest.Job {
	self, err := os.Executable()
	require.NoError(t, err)
	command := []string{self, "-role", role}
	if i.abi == standardABI {
		command = append(command, "-library", i.launcher.Path(t, i.library))
	}
	return i.launcher.Start(t, hosts, processes, append(command, arguments...)...)
}

// run returns the standard error of two ranks on one host.
func (i installation) run(t *testing.T, succeeds bool, role string, arguments ...string) string {
	job := i.start(t, mpitest.OneHost(t), 2, role, arguments...)
	require.Equal(t, succeeds, job.Wait() == 0)
	return job.Stderr()
}

func TestConformanceOnOneHost(t *testing.T) {
	eachABI(t, func(t *testing.T, i installation) {
		for _, size := range []int{1, 2, 3} {
			job := i.start(t, mpitest.OneHost(t), size, "conform")
			require.Zero(t, job.Wait())
			for rank := range size {
				require.Contains(t, job.Stderr(), fmt.Sprintf("rank %[1]d of %[2]d, %[1]d of %[2]d on its host, launched %v, %s ABI, %s\n",
					rank, size, size > 1, i.abi.name, i.launcher.Path(t, i.library)))
			}
		}
	})
}

func TestConformanceOverTCP(t *testing.T) {
	eachABI(t, func(t *testing.T, i installation) {
		hosts := mpitest.TwoHosts(t)
		job := i.start(t, hosts, 2, "conform")
		require.Zero(t, job.Wait())
		for rank, host := range hosts {
			require.Contains(t, job.Stderr(), fmt.Sprintf("rank %d of 2, 0 of 1 on its host", rank))
			require.Greater(t, host.Sent(t), 30<<20)
		}
	})
}

func TestARankOutlivesAnotherThatHasClosed(t *testing.T) {
	eachABI(t, func(t *testing.T, i installation) {
		require.Contains(t, i.run(t, true, "outlive"), "rank 1 outlived its Close")
	})
}

func TestGoStillRecoversFromFaults(t *testing.T) {
	// These ask for the handlers that some builds install by default.
	t.Setenv("UCX_HANDLE_ERRORS", "bt")
	t.Setenv("UCX_ERROR_SIGNALS", "ILL,SEGV,BUS,FPE")
	eachABI(t, func(t *testing.T, i installation) {
		require.Contains(t, i.run(t, true, "fault"), "rank 1 recovered from runtime error: invalid memory address")
	})
}

func TestMisuseIsAnError(t *testing.T) {
	eachABI(t, func(t *testing.T, i installation) {
		said := i.run(t, true, "misuse")
		require.Contains(t, said, "huge: an MPI message of 2147483648 bytes is over the limit")
		require.Contains(t, said, "again: this process has joined before")
		require.Regexp(t, "library: MPI_Isend failed with code .*[Ii]nvalid rank", said)
		require.Contains(t, said, "closed: this rank has left the MPI job; this rank has left the MPI job; <nil>")
	})
}

func TestLeavingDeliversWhatWasSent(t *testing.T) {
	eachABI(t, func(t *testing.T, i installation) {
		require.Contains(t, i.run(t, true, "close after sending"), "5242880 bytes, then MPI rank 0 has left")
		said := i.run(t, false, "abort after sending")
		require.Contains(t, said, "5242880 bytes, then MPI rank 0 has given up")
		require.Contains(t, said, "error: MPI rank 0 has given up")
	})
}

func TestAStoppedRankEndsTheJob(t *testing.T) {
	eachABI(t, func(t *testing.T, i installation) {
		for _, hosts := range [][]mpitest.Host{mpitest.OneHost(t), mpitest.TwoHosts(t)} {
			job := i.start(t, hosts, 2, "never joins", "-join-timeout", "500ms")
			require.NotZero(t, job.Wait())
			require.Contains(t, job.Stderr(), "error: not every MPI rank has joined after 500ms")

			job = i.start(t, hosts, 2, "abort a wait")
			require.NotZero(t, job.Wait())
			require.Contains(t, job.Stderr(), "error: this rank has left the MPI job\n")

			job = i.start(t, hosts, 2, "never closes", "-close-timeout", "200ms")
			require.NotZero(t, job.Wait())
			require.Contains(t, job.Stderr(), "error: MPI rank 1 has not closed after 200ms")
		}
	})
}

func TestAnotherLaunchersLibraryIsRefused(t *testing.T) {
	eachABI(t, func(t *testing.T, i installation) {
		other := installations[0]
		if i.launcher == other.launcher {
			other = installations[1]
		}
		library := i.launcher.Path(t, i.library)
		require.Contains(t, other.run(t, false, "conform", "-library", library), library+" does not fit the launcher")
	})
}

// BenchmarkRoundTrip times a fixed number of trips, so it is best run with -benchtime 1x.
func BenchmarkRoundTrip(b *testing.B) {
	for _, i := range installations {
		for n, newHosts := range []func(testing.TB) []mpitest.Host{mpitest.OneHost, mpitest.TwoHosts} {
			b.Run(fmt.Sprintf("%s/hosts=%d", i.abi.name, n+1), func(b *testing.B) {
				i.launcher.Path(b, i.library)
				job := i.start(b, newHosts(b), 2, "measure")
				require.Zero(b, job.Wait())
				for line := range strings.Lines(job.Stdout()) {
					var value float64
					var unit string
					_, err := fmt.Sscan(line, &value, &unit)
					require.NoError(b, err, line)
					b.ReportMetric(value, unit)
				}
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}
