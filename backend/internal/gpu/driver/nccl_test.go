package driver

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
)

// parseNCCL also returns those of the claims, in C, that do not hold.
func parseNCCL(t *testing.T, claims ...string) (all declarations, untrue []string) {
	dirs := os.Getenv("EAGLET_TEST_NCCL_HEADERS")
	if dirs == "" {
		t.Skip("install clang-22, and set EAGLET_TEST_NCCL_HEADERS to the folder with nccl.h and, after colons, those with what it includes")
	}
	text := "#include <stddef.h>\nstatic const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;\n"
	for i, claim := range claims {
		text += fmt.Sprintf("char probe_%d[1 + (%s)];\n", i, claim)
	}
	all = parseC(t, dirs, "nccl.h", text)
	for i, claim := range claims {
		if all[fmt.Sprint("probe_", i)].Type.QualType != "char[2]" {
			untrue = append(untrue, claim)
		}
	}
	return all, untrue
}

func TestNCCLBindingsMatchTheHeader(t *testing.T) {
	const planted = "ncclFloat32 == 6"
	c := nonblocking
	field := func(name string, offset, size uintptr) string {
		return fmt.Sprintf("offsetof(ncclConfig_t, %s) == %d && sizeof defaults.%[1]s == %[3]d", name, offset, size)
	}
	all, untrue := parseNCCL(t, planted,
		fmt.Sprint("ncclFloat32 == ", ncclFloat32), fmt.Sprint("ncclInProgress == ", ncclInProgress), "ncclSuccess == 0",
		fmt.Sprint("sizeof(ncclUniqueId) == ", unsafe.Sizeof(UniqueID{})),
		fmt.Sprint("NCCL_VERSION(2, 18, 0) == ", leastNCCL), fmt.Sprint("NCCL_VERSION(2, 14, 0) == ", c.version),
		fmt.Sprint("defaults.magic == ", c.magic), fmt.Sprint("defaults.cgaClusterSize == ", c.clusterSize),
		fmt.Sprint("offsetof(ncclConfig_t, minCTAs) == ", c.size),
		field("size", unsafe.Offsetof(c.size), unsafe.Sizeof(c.size)),
		field("magic", unsafe.Offsetof(c.magic), unsafe.Sizeof(c.magic)),
		field("version", unsafe.Offsetof(c.version), unsafe.Sizeof(c.version)),
		field("blocking", unsafe.Offsetof(c.blocking), unsafe.Sizeof(c.blocking)),
		field("cgaClusterSize", unsafe.Offsetof(c.clusterSize), unsafe.Sizeof(c.clusterSize)),
	)
	assert.Equal(t, []string{planted}, untrue)
	for _, f := range ncclFunctions {
		assert.Equal(t, f.signature, all.signature(all[f.symbol]), f.symbol)
	}
}

func TestTheRealNCCLAnswers(t *testing.T) {
	path := os.Getenv("EAGLET_TEST_NCCL_LIBRARY")
	if path == "" {
		t.Skip("set EAGLET_TEST_NCCL_LIBRARY to libnccl.so.2, which needs no GPU")
	}
	n, err := OpenNCCL([]string{filepath.Join(t.TempDir(), "absent.so"), path})
	require.NoError(t, err)
	_, untrue := parseNCCL(t, fmt.Sprint("NCCL_VERSION_CODE == ", n.Version))
	assert.Empty(t, untrue)

	require.NoError(t, n.Exchange(0, 0, nil, nil))
	_, err = n.Busy(0)
	require.ErrorContains(t, err, "ncclCommGetAsyncError failed with invalid argument")
	require.ErrorContains(t, err, "comm argument is NULL")
}

func TestAnotherLibraryIsNoNCCL(t *testing.T) {
	_, err := OpenNCCL([]string{"libc.so.6"})
	require.ErrorIs(t, err, backend.ErrNoLibrary)
}
