package mpitest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// cable is the name of a host's end of a veth pair.
const cable = "cable"

// A Host is a network namespace, which the test's end removes with all that runs in it.
type Host struct{ namespace, address string }

var hostCount atomic.Int64

func ip(t testing.TB, arguments ...string) string {
	t.Helper()
	output, err := exec.Command("ip", arguments...).CombinedOutput()
	require.NoError(t, err, "ip %v: %s", arguments, output)
	return string(output)
}

// OneHost returns a host with only its loopback device.
func OneHost(t testing.TB) []Host {
	h := Host{fmt.Sprintf("eaglet-%d-%d", os.Getpid(), hostCount.Add(1)), "127.0.0.1"}
	ip(t, "netns", "add", h.namespace)
	t.Cleanup(func() {
		h.killAll(t)
		ip(t, "netns", "delete", h.namespace)
	})
	ip(t, "-n", h.namespace, "link", "set", "lo", "up")
	return []Host{h}
}

// TwoHosts returns hosts that a veth pair connects.
func TwoHosts(t testing.TB) []Host {
	hosts := append(OneHost(t), OneHost(t)...)
	ip(t, "-n", hosts[0].namespace, "link", "add", cable, "type", "veth", "peer", "name", cable, "netns", hosts[1].namespace)
	for i := range hosts {
		h := &hosts[i]
		h.address = fmt.Sprint("192.0.2.", i+1)
		ip(t, "-n", h.namespace, "address", "add", h.address+"/24", "dev", cable)
		ip(t, "-n", h.namespace, "link", "set", cable, "up")
	}
	for _, h := range hosts {
		require.Eventually(t, func() bool { return h.readCable("operstate") == "up" }, time.Minute, 20*time.Millisecond)
	}
	return hosts
}

func (h Host) readCable(file string) string {
	text, _ := exec.Command("ip", "netns", "exec", h.namespace, "cat", "/sys/class/net/"+cable+"/"+file).CombinedOutput()
	return strings.TrimSpace(string(text))
}

// Sent returns the bytes that one of [TwoHosts] has sent to the other.
func (h Host) Sent(t testing.TB) int {
	sent, err := strconv.Atoi(h.readCable("statistics/tx_bytes"))
	require.NoError(t, err)
	return sent
}

func (h Host) processes(t testing.TB) (pids []int) {
	for field := range strings.FieldsSeq(ip(t, "netns", "pids", h.namespace)) {
		pid, err := strconv.Atoi(field)
		require.NoError(t, err)
		pids = append(pids, pid)
	}
	return pids
}

func (h Host) killAll(t testing.TB) {
	for left := h.processes(t); len(left) > 0; left = h.processes(t) {
		for _, pid := range left {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have just ended
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// Dial connects from within the host.
func (h Host) Dial(ctx context.Context, network, address string) (connection net.Conn, err error) {
	namespace, err := os.Open("/run/netns/" + h.namespace)
	if err != nil {
		return nil, err
	}
	defer func() { _ = namespace.Close() }()
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer func() { _ = home.Close() }()
	if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
		connection, err = new(net.Dialer).DialContext(ctx, network, address)
	}
	// A thread that cannot return stays locked, and so ends with its goroutine.
	if lost := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); lost != nil {
		return nil, errors.Join(err, lost)
	}
	runtime.UnlockOSThread()
	return connection, err
}
