package mpi

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
)

func TestLaunched(t *testing.T) {
	const (
		allocation = "SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_NPROCS=8 SLURM_PROCID=0 "
		daemons    = allocation + "SLURM_STEP_NUM_TASKS=2 "
	)
	for name, c := range map[string]struct {
		environment string
		launched    bool
		rank, size  int
	}{
		"no launcher":               {"", false, 0, 1},
		"Hydra":                     {"MPI_LOCALNRANKS=2 PMI_RANK=3 PMI_SIZE=4", true, 3, 4},
		"Hydra with a port":         {"MPI_LOCALNRANKS=2 PMI_PORT=host:1 PMI_ID=1", true, 1, 0},
		"Open MPI":                  {"OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=1 PRTE_LAUNCHED=1", true, 1, 2},
		"Open MPI with one rank":    {"OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0", false, 0, 1},
		"PMIx":                      {"PMIX_RANK=0", true, 0, 0},
		"batch script":              {allocation, false, 0, 1},
		"srun":                      {allocation + "SLURM_STEP_NUM_TASKS=8 SLURM_PROCID=5 PMIX_RANK=5", true, 5, 8},
		"srun with PMI 2":           {allocation + "SLURM_STEP_NUM_TASKS=8 PMI_RANK=0 PMI_SIZE=8", true, 0, 8},
		"srun with one task":        {allocation + "SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0", false, 0, 1},
		"shell from srun":           {allocation + "SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=1", false, 0, 1},
		"Hydra within Slurm":        {daemons + "MPI_LOCALNRANKS=4 PMI_RANK=6 PMI_SIZE=8", true, 6, 8},
		"one of Hydra within Slurm": {daemons + "MPI_LOCALNRANKS=1 PMI_RANK=0 PMI_SIZE=1", false, 0, 1},
		"prterun within Slurm":      {daemons + "PRTE_LAUNCHED=1 PMIX_RANK=6", true, 6, 0},
		"nonsense":                  {"PMI_RANK=x PMI_SIZE=y", false, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			for _, l := range launchers {
				t.Setenv(l.marker, "")
			}
			for setting := range strings.FieldsSeq(c.environment) {
				variable, value, _ := strings.Cut(setting, "=")
				t.Setenv(variable, value)
			}
			require.Equal(t, c.launched, Launched())
			found := findLaunch(os.Getenv)
			require.Equal(t, []int{c.rank, c.size}, []int{found.rank, found.size})
		})
	}
}

func TestSearchPrefersTheLaunchersOwnLibrary(t *testing.T) {
	if errPlatform != nil {
		t.Skip(errPlatform)
	}
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	debian := "usr/lib/" + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH] + "-linux-gnu/"
	for _, file := range []string{
		"conda/lib/libmpi.so.12", "conda/lib/libmpi_abi.so.1", "opt/bin/mpirun", "opt/lib64/libmpi.so.40", "told/libmpi.so.40",
		"usr/bin/mpiexec", debian + "libmpich.so.12", debian + "libmpi.so.40", "links/README",
	} {
		require.NoError(t, os.MkdirAll(filepath.Join(root, file, ".."), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, file), nil, 0o755))
	}
	require.NoError(t, os.Symlink("../opt/bin/mpirun", root+"/links/mpiexec"))

	find := func(names []string, variable, value string, ancestors ...string) string {
		getenv := func(name string) string { return map[string]string{variable: root + value}[name] }
		return strings.TrimPrefix(findFile(libraryFolders(ancestors, getenv), names), root+"/")
	}
	require.Equal(t, "conda/lib/libmpi.so.12", find(mpichLibraries, "PATH", "/usr/bin", root+"/usr/bin/bash", root+"/conda/bin/hydra_pmi_proxy"))
	require.Equal(t, debian+"libmpich.so.12", find(mpichLibraries, "", "", root+"/usr/bin/mpiexec.hydra"))
	require.Equal(t, debian+"libmpi.so.40", find(openMPILibraries, "", "", root+"/usr/bin/orted"))
	require.Equal(t, "told/libmpi.so.40", find(openMPILibraries, "OMPI_LIBDIR_LOC", "/told", root+"/usr/bin/prted"))
	require.Equal(t, "opt/lib64/libmpi.so.40", find(anyLibraries, "PATH", "/links", root+"/usr/sbin/slurmstepd"))
	require.Empty(t, find(mpichLibraries, "PATH", "/links"))
}

func TestJoinRefusesWhatIsNotMPI(t *testing.T) {
	_, err := Join(Options{Library: filepath.Join(t.TempDir(), "libmpi.so")})
	require.ErrorIs(t, err, backend.ErrNoLibrary)
	_, err = Join(Options{CloseTimeout: -1})
	require.ErrorContains(t, err, "negative")
	if errPlatform != nil {
		return
	}
	_, err = Join(Options{Library: "libm.so.6"})
	require.ErrorContains(t, err, "libm.so.6 is no MPI library")

	_, err = launch{libraries: []string{"libabsent.so.1", "libabsent.so.2"}}.load("")
	require.ErrorIs(t, err, backend.ErrNoLibrary)
	require.Regexp(t, "libabsent.so.1.*libabsent.so.2", err.Error())
}
