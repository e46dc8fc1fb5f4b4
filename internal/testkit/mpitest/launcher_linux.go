package mpitest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Launcher is an installation's folder within EAGLET_TEST_MPI.
type Launcher string

const (
	MPICH   Launcher = "mpich"
	OpenMPI Launcher = "openmpi"
)

// Each runs a subtest for each launcher.
func Each(t *testing.T, run func(*testing.T, Launcher)) {
	for _, l := range []Launcher{MPICH, OpenMPI} {
		t.Run(string(l), func(t *testing.T) {
			l.Path(t, "bin/mpiexec")
			run(t, l)
		})
	}
}

// Path returns a file of the installation's. It skips the test unless EAGLET_TEST_MPI is set.
func (l Launcher) Path(t testing.TB, file string) string {
	tools := os.Getenv("EAGLET_TEST_MPI")
	if tools == "" {
		t.Skip("set EAGLET_TEST_MPI to a folder with mpich/ and openmpi/, or run .ci/mpi")
	}
	path := filepath.Join(tools, string(l), file)
	require.FileExists(t, path)
	return path
}

// options spread the ranks over the hosts. Two hosts share one kernel, so they are also told not to share memory.
func (l Launcher) options(t testing.TB, hosts []Host, scratch string) []string {
	if l == MPICH {
		if len(hosts) == 1 {
			return []string{"-launcher", "fork", "-hosts", hosts[0].address, "-iface", "lo"}
		}
		return []string{"-launcher", "rsh", "-launcher-exec", remoteShell(t, hosts[1], scratch), "-hosts", hosts[0].address + "," + hosts[1].address,
			"-iface", cable, "-genv", "UCX_TLS", "tcp,self", "-genv", "UCX_NET_DEVICES", cable}
	}
	options := []string{"--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"}
	if len(hosts) == 1 {
		return append(options, "--mca", "btl", "self,vader") // shared memory, by the name that versions 4 and 5 both know
	}
	return append(options, "--mca", "btl", "self,tcp", "--prtemca", "plm_ssh_agent", remoteShell(t, hosts[1], scratch),
		"--host", hosts[0].address+":1,"+hosts[1].address+":1")
}

// remoteShell writes a stand-in for ssh, which runs its command on one host, under another host name.
func remoteShell(t testing.TB, h Host, folder string) string {
	path := filepath.Join(folder, "remote")
	script := fmt.Sprintf("#!/bin/sh\nshift\nexec ip netns exec %[1]s unshare --uts sh -c \"echo %[1]s >/proc/sys/kernel/hostname; $*\"\n", h.namespace)
	require.NoError(t, os.WriteFile(path, []byte(script), 0o755))
	return path
}
