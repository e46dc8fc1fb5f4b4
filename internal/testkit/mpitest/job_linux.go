package mpitest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// patience bounds every wait. It is there to end a hang, and says nothing of speed.
const patience = 50 * time.Second

// A Job is a launcher that has been started.
type Job struct {
	t        testing.TB
	hosts    []Host
	launcher *exec.Cmd
	folder   string
	ended    chan struct{}
}

// Start launches so many processes of a command from the first host. Nothing but their launcher tells them where MPI is.
func (l Launcher) Start(t testing.TB, hosts []Host, processes int, command ...string) *Job {
	// A job that is killed leaves its files behind. The folder's name is short and plain, as it holds
	// sockets, and launchers put it in commands unquoted.
	scratch, err := os.MkdirTemp("", "mpi")
	require.NoError(t, err)
	// It leaves shared memory too. ip gives each command its own mounts, which end with it.
	const ownMemory = `mount -t tmpfs tmpfs /dev/shm && exec "$0" "$@"`
	arguments := slices.Concat([]string{"netns", "exec", hosts[0].namespace, "sh", "-c", ownMemory, l.Path(t, "bin/mpiexec")},
		l.options(t, hosts, scratch), []string{"-n", strconv.Itoa(processes)}, command)
	j := &Job{t: t, hosts: hosts, launcher: exec.Command("ip", arguments...), folder: t.TempDir(), ended: make(chan struct{})}
	j.launcher.Env = append(os.Environ(), "TMPDIR="+scratch)
	stdout, stderr := j.create("stdout"), j.create("stderr")
	j.launcher.Stdout, j.launcher.Stderr = stdout, stderr
	require.NoError(t, j.launcher.Start())
	go func() {
		_ = j.launcher.Wait() // Job.Wait gives the status
		close(j.ended)
	}()
	t.Cleanup(func() {
		for _, h := range hosts {
			h.killAll(t)
		}
		<-j.ended
		require.NoError(t, os.RemoveAll(scratch))
		if t.Failed() {
			t.Logf("ip %v\nstandard output:\n%s\nstandard error:\n%s", arguments, j.Stdout(), j.Stderr())
		}
	})
	return j
}

func (j *Job) create(name string) *os.File {
	file, err := os.Create(filepath.Join(j.folder, name))
	require.NoError(j.t, err)
	j.t.Cleanup(func() { require.NoError(j.t, file.Close()) })
	return file
}

func (j *Job) read(name string) string {
	text, err := os.ReadFile(filepath.Join(j.folder, name))
	require.NoError(j.t, err)
	return string(text)
}

// Stdout returns what has been written to standard output so far.
func (j *Job) Stdout() string { return j.read("stdout") }

// Stderr returns what has been written to standard error so far.
func (j *Job) Stderr() string { return j.read("stderr") }

func (j *Job) running() bool {
	select {
	case <-j.ended:
		return false
	default:
		return true
	}
}

func (j *Job) until(failure string, done func() bool) {
	j.t.Helper()
	for start := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		require.Less(j.t, time.Since(start), patience, failure)
	}
}

// Await waits for standard error to match, and returns the match's last group.
func (j *Job) Await(pattern string) string {
	j.t.Helper()
	var match []string
	j.until("no "+pattern, func() bool {
		running := j.running()
		match = regexp.MustCompile(pattern).FindStringSubmatch(j.Stderr())
		require.True(j.t, match != nil || running, "the job ended without %q", pattern)
		return match != nil
	})
	return match[len(match)-1]
}

// Wait returns the launcher's exit status, once no process is left on any host.
func (j *Job) Wait() int {
	j.t.Helper()
	j.until("the launcher has not ended", func() bool { return !j.running() })
	for _, h := range j.hosts {
		j.until("a process has outlived its launcher", func() bool { return len(h.processes(j.t)) == 0 })
	}
	return j.launcher.ProcessState.ExitCode()
}

// Signal signals the launcher.
func (j *Job) Signal(signal syscall.Signal) { require.NoError(j.t, j.launcher.Process.Signal(signal)) }

// SignalRank signals one rank's process.
func (j *Job) SignalRank(rank int, signal syscall.Signal) {
	for _, h := range j.hosts {
		for _, pid := range h.processes(j.t) {
			environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // it may have just ended
			for variable := range bytes.SplitSeq(environment, []byte{0}) {
				if v := string(variable); v == fmt.Sprint("PMI_RANK=", rank) || v == fmt.Sprint("OMPI_COMM_WORLD_RANK=", rank) {
					require.NoError(j.t, syscall.Kill(pid, signal))
					return
				}
			}
		}
	}
	j.t.Fatalf("no process is rank %d", rank)
}
